from .capturing import capture as capture
from .corpus_writing import generate as generate
from .probes.stores import intervene as intervene
from .prompt_writing import write_prompts as write_prompts
