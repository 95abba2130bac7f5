# isort: skip_file
# docs/python.md shows each heading here, and the comment above each name.

# == Settings and stages
# The base of a frozen dataclass whose fields are a stage's flags, study keys and keywords.
from .base.settings import Settings as Settings

# What a stage reads and writes, whether that is current, and how it runs.
from .stages.plan import Plan as Plan

# Turns a stage into a Python function that takes its settings.
from .stages.stage import as_function as as_function

# The type of a path that the command takes by position.
from .base.settings import Input as Input

# The type of any other path. In a study it starts from the study's file.
from .base.settings import Location as Location

# The type of a whole number from 1 up.
from .base.settings import Count as Count

# The type of `--seed`.
from .base.settings import Seed as Seed

# The type of `--device`.
from .base.settings import Device as Device

# The type of `-O key=value` options.
from .base.settings import Options as Options

# The type of a model that must be named. It brings all the model flags.
from .model.spec import Model as Model

# The type of a model that is, by default, the one that the store records.
from .model.spec import StoreModel as StoreModel

# A base class that gives a stage `--api-base` and `--concurrency`, and their `server`.
from .model.server import Serving as Serving

# A registered decoder, autoencoder, reader or scorer with its options, ready to build.
from .registry.recipes import Recipe as Recipe

# == The terminal and errors
# Prints a line for the user on stderr.
from .base.terminal import note as note

# Shows how far a long piece of work has got.
from .base.terminal import progress as progress

# Makes a user's or a model's text safe to print in a terminal.
from .base.terminal import printable as printable

# Prints rows as a table.
from .base.terminal import print_table as print_table

# Makes the error for a name that is not known, with the nearest known one.
from .base.errors import unknown as unknown

# Gives the first line of another library's error, to quote in a `PscError`.
from .base.errors import first_line as first_line

# == Models and devices
# Loads a model or tokeniser from the hub or a folder, with clear errors.
from .io.hub import pretrained as pretrained

# Loads a sentence-transformers model on a device.
from .io.hub import sentence_encoder as sentence_encoder

# The `dtype` of a model that a server runs.
from .model.server import SERVED_DTYPE as SERVED_DTYPE

# Identifies the weights that a name stands for, to put into `provenance`.
from .io.hub import revision_of as revision_of

# Resolves `--device`, including `auto`.
from .base.devices import find_device as find_device

# Runs a batch, and halves it whenever memory runs out.
from .base.devices import in_halves as in_halves

# == Activations and text
# The type of a float32 numpy array.
from .model.request import Floats as Floats

# Reads a choice of layers such as `0,4,16-27`.
from .model.sites import parse_layers as parse_layers

# Gives a site's place along the stream, with `embed` first.
from .model.sites import site_index as site_index

# Raises a clear error if a wanted site is not available.
from .model.sites import require_sites as require_sites

# Tokenises a carrier's text, and gives the positions that take a stream.
from .model.carriers import build_carrier as build_carrier

# What opens and closes a model's reasoning.
from .text.markers import Markers as Markers

# One stretch of reasoning or answer, in characters.
from .text.sections import Section as Section

# Divides a response into its reasoning and its answer.
from .text.sections import find_sections as find_sections

# Makes a row's own seed, so that its sample does not depend on its batch.
from .io.digests import derive_seed as derive_seed

# == Files
# Reads any table that psc reads, row by row.
from .io.table_reader import read_rows as read_rows

# Gives an importer's labels plain names, of which none is a column that psc reads.
from .corpus.importer import as_labels as as_labels

# Writes a table whole or not at all, with its provenance.
from .io.table_writer import write_table as write_table

# Reads a safetensors file, and checks its checksums.
from .io.tensors import read_tensors as read_tensors

# Writes a safetensors file whole or not at all.
from .io.tensors import write_tensors as write_tensors

# Gives a scratch path, which takes the place of a file once it is written.
from .io.files import atomic as atomic

# The record of the settings that made an output.
from .io.provenance import Provenance as Provenance

# Hashes JSON values alike in every process and release.
from .io.digests import digest as digest

# Hashes the content of a file or a folder.
from .io.digests import file_digest as file_digest
