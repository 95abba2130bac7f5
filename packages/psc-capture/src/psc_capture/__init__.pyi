from .monitor import Monitor as Monitor
from .monitor import Reading as Reading
from .stages import capture as capture
from .stages import generate as generate
from .stages import intervene as intervene
from .stages import write_prompts as write_prompts
