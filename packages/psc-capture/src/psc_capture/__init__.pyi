from .capturing import capture as capture
from .corpus_writing import generate as generate
from .prompt_writing import write_prompts as write_prompts
from .probes.stores import intervene as intervene
