# isort: skip_file

# Settings and stages
from .contracts.model_spec import Model as Model
from .contracts.model_spec import StoreModel as StoreModel
from .contracts.settings import Count as Count
from .contracts.settings import Input as Input
from .contracts.settings import Location as Location
from .contracts.settings import Options as Options
from .contracts.settings import Seed as Seed
from .contracts.settings import Settings as Settings
from .contracts.settings import as_options as as_options
from .contracts.settings import flat_settings as flat_settings
from .contracts.stage import as_function as as_function
from .decoding.stages import Decode as Decode
from .decoding.stages import Peek as Peek

# Commands and the terminal
from .console.commands import CommandGroup as CommandGroup
from .console.commands import command_line as command_line
from .console.commands import parameters_of as parameters_of
from .console.terminal import note as note
from .console.terminal import print_table as print_table
from .console.terminal import printable as printable
from .console.terminal import progress as progress
from .console.terminal import report_progress as report_progress

# Errors
from .contracts.errors import first_line as first_line
from .contracts.errors import unknown as unknown
from .registry.hub import loading as loading
from .registry.missing_package import not_installed as not_installed

# Other plugins
from .registry.installed import KINDS as KINDS
from .registry.models import unload_model as unload_model
from .registry.recipes import Recipe as Recipe
from .registry.recipes import option_parameters as option_parameters

# Sites, paragraphs and carriers
from .contracts.model import Floats as Floats
from .contracts.sites import parse_layers as parse_layers
from .contracts.sites import require_sites as require_sites
from .contracts.sites import site_index as site_index
from .contracts.sites import sites_of_layers as sites_of_layers
from .text.carriers import SLOT as SLOT
from .text.carriers import build_carrier as build_carrier
from .text.paragraphs import BREAK as BREAK
from .text.paragraphs import first_paragraph as first_paragraph
from .text.paragraphs import paragraph_spans as paragraph_spans

# Users' tables
from .formats.corpus import CORPUS_SCHEMA as CORPUS_SCHEMA
from .formats.corpus import SPLITS as SPLITS
from .formats.corpus import Item as Item
from .formats.corpus import read_items as read_items
from .formats.predictions import LOSS_COLUMNS as LOSS_COLUMNS
from .formats.predictions import PREDICTION_COLUMNS as PREDICTION_COLUMNS
from .formats.predictions import PREDICTIONS_SCHEMA as PREDICTIONS_SCHEMA
from .formats.table_reader import Record as Record
from .formats.table_reader import Row as Row
from .formats.table_reader import Text as Text
from .formats.table_reader import check_row as check_row
from .formats.table_reader import read_rows as read_rows

# Outputs and their provenance
from .formats.provenance import Provenance as Provenance
from .formats.provenance import derive_seed as derive_seed
from .formats.provenance import digest as digest
from .formats.provenance import digest_all as digest_all
from .formats.provenance import package_versions as package_versions
from .formats.store import Manifest as Manifest
from .formats.store import gather as gather
from .formats.store import shard_file as shard_file
from .formats.store_writer import StoreOutput as StoreOutput
from .formats.store_writer import example_rows as example_rows
from .formats.store import storage_dtype as storage_dtype
from .formats.table_writer import TableOutput as TableOutput
from .formats.table_writer import read_provenance as read_provenance
from .formats.table_writer import write_table as write_table

# Resumable work
from .jobs.files import atomic as atomic
from .jobs.files import clear_locks as clear_locks
from .jobs.files import lock as lock
from .jobs.files import require_space as require_space
from .jobs.files import write_text as write_text
from .jobs.parts import chunked as chunked
from .jobs.parts import run_parts as run_parts
from .jobs.workers import ALONE as ALONE
