# isort: skip_file

# Settings and stages
from .contracts.model_spec import Model as Model
from .contracts.model_spec import StoreModel as StoreModel
from .contracts.settings import Count as Count
from .contracts.settings import Device as Device
from .contracts.settings import Input as Input
from .contracts.settings import Location as Location
from .contracts.settings import Options as Options
from .contracts.settings import Seed as Seed
from .contracts.settings import Settings as Settings
from .contracts.settings import as_options as as_options
from .contracts.settings import flat_settings as flat_settings
from .contracts.settings import options_by_name as options_by_name
from .contracts.stage import as_function as as_function
from .decoding.stages import Decode as Decode
from .decoding.stages import FitDecoder as FitDecoder
from .decoding.stages import Peek as Peek
from .text.stages import Dividing as Dividing
from .text.stages import Prompting as Prompting
from .text.stages import UnitName as UnitName

# Commands and the terminal
from .console.commands import COMMANDS_FILE as COMMANDS_FILE
from .console.commands import CommandGroup as CommandGroup
from .console.commands import command_line as command_line
from .console.commands import parameters_of as parameters_of
from .console.commands import record_commands as record_commands
from .console.notebook import Displayed as Displayed
from .console.terminal import is_terminal as is_terminal
from .console.terminal import live as live
from .console.terminal import note as note
from .console.terminal import print_prose as print_prose
from .console.terminal import print_table as print_table
from .console.terminal import printable as printable
from .console.terminal import progress as progress
from .console.terminal import report_progress as report_progress

# Errors
from .contracts.errors import damaged as damaged
from .contracts.errors import first_line as first_line
from .contracts.errors import unknown as unknown
from .registry.missing_package import not_installed as not_installed

# Models from the hub
from .registry.hub import hub_file as hub_file
from .registry.hub import loading as loading
from .registry.hub import pretrained as pretrained
from .registry.hub import revision_of as revision_of
from .registry.hub import sentence_encoder as sentence_encoder

# Other plugins
from .registry.installed import KINDS as KINDS
from .registry.models import unload_model as unload_model
from .registry.recipes import Recipe as Recipe
from .registry.recipes import fit_parameters as fit_parameters
from .registry.recipes import is_input as is_input
from .registry.recipes import is_trained as is_trained
from .registry.recipes import paths_in as paths_in
from .registry.recipes import option_parameters as option_parameters

# Sites, text and carriers
from .contracts.model import Floats as Floats
from .contracts.model import sites_of as sites_of
from .contracts.sites import parse_layers as parse_layers
from .contracts.sites import require_sites as require_sites
from .contracts.sites import site_index as site_index
from .contracts.sites import sites_of_layers as sites_of_layers
from .decoding.guesses import context_of as context_of
from .text.carriers import SLOT as SLOT
from .text.carriers import build_carrier as build_carrier
from .text.carriers import following as following
from .text.boundaries import divide as divide
from .text.boundaries import find_boundaries as find_boundaries
from .text.boundaries import prompt_tokens as prompt_tokens
from .text.draft import Draft as Draft
from .text.draft import tokens_before as tokens_before
from .text.kinds import kind_of as kind_of
from .text.scripts import IDEOGRAPHIC as IDEOGRAPHIC
from .text.scripts import UNSPACED as UNSPACED
from .text.scripts import WORD as WORD
from .text.scripts import encodable as encodable
from .text.scripts import mostly_latin as mostly_latin
from .text.scripts import words_of as words_of
from .text.markers import Markers as Markers
from .text.markers import markers_named_in as markers_named_in
from .text.sections import Section as Section
from .text.sections import find_sections as find_sections
from .text.sections import ends_in_reasoning as ends_in_reasoning
from .text.messages import read_message as read_message
from .text.finish_reasons import is_cut_off as is_cut_off
from .text.messages import REASONING_FIELDS as REASONING_FIELDS

# Languages
from .registry.language_defaults import NoDefaultError as NoDefaultError
from .registry.language_defaults import language_of_store as language_of_store
from .registry.language_defaults import options_for_language as options_for_language
from .text.languages import ENGLISH as ENGLISH
from .text.languages import MULTILINGUAL_ENCODER as MULTILINGUAL_ENCODER
from .text.languages import language_of as language_of

# Users' tables
from .formats.corpus import CORPUS_SCHEMA as CORPUS_SCHEMA
from .formats.corpus import Corpus as Corpus
from .formats.groups import SPLITS as SPLITS
from .formats.groups import prompt_key as prompt_key
from .formats.label_values import MOST_CLASSES as MOST_CLASSES
from .formats.label_values import LabelClasses as LabelClasses
from .formats.label_values import is_missing_among_numbers as is_missing_among_numbers
from .formats.label_values import label_key as label_key
from .formats.label_values import label_spelling as label_spelling
from .formats.labels import RESULT_COLUMNS as RESULT_COLUMNS
from .formats.labels import Labels as Labels
from .formats.labels import renamed_labels as renamed_labels
from .formats.predictions import check_prediction as check_prediction
from .formats.shards import PLACE_IN_CORPUS as PLACE_IN_CORPUS
from .formats.corpus import Item as Item
from .formats.corpus import read_items as read_items
from .formats.predictions import LOSS_COLUMNS as LOSS_COLUMNS
from .formats.predictions import PREDICTION_COLUMNS as PREDICTION_COLUMNS
from .formats.predictions import PREDICTIONS_SCHEMA as PREDICTIONS_SCHEMA
from .formats.predictions import PLACE_IN_TEXT as PLACE_IN_TEXT
from .formats.predictions import place_in_text as place_in_text
from .formats.table_reader import Record as Record
from .formats.table_reader import Row as Row
from .formats.table_reader import Text as Text
from .formats.table_reader import check_row as check_row
from .formats.table_reader import read_rows as read_rows

# Outputs and their provenance
from .formats.forecast import FORECAST_FILE as FORECAST_FILE
from .formats.forecast import FORECASTS_SCHEMA as FORECASTS_SCHEMA
from .formats.forecast import ForecastHeader as ForecastHeader
from .formats.forecast import probabilities as probabilities
from .formats.provenance import Provenance as Provenance
from .formats.provenance import derive_seed as derive_seed
from .formats.provenance import digest as digest
from .formats.provenance import digest_all as digest_all
from .formats.provenance import file_digest as file_digest
from .formats.provenance import package_versions as package_versions
from .formats.store import Manifest as Manifest
from .formats.store import read_manifest as read_manifest
from .formats.store_writer import StoreOutput as StoreOutput
from .formats.store_writer import example_rows as example_rows
from .formats.store import storage_dtype as storage_dtype
from .formats.table_writer import TableOutput as TableOutput
from .formats.table_writer import read_provenance as read_provenance
from .formats.store_writer import require_store_or_nothing as require_store_or_nothing
from .formats.table_writer import earlier_provenance as earlier_provenance
from .formats.table_writer import read_parquet as read_parquet
from .formats.table_writer import table_files as table_files
from .formats.table_writer import write_parquet as write_parquet
from .formats.table_writer import write_table as write_table
from .formats.damage import set_aside as set_aside
from .formats.tensors import clear_damaged_tensors as clear_damaged_tensors
from .formats.tensors import is_damaged_tensors as is_damaged_tensors
from .formats.tensors import gather as gather
from .formats.tensors import read_tensors as read_tensors
from .formats.tensors import shard_file as shard_file
from .formats.tensors import write_tensors as write_tensors

# Devices and servers
from .jobs.devices import find_device as find_device
from .jobs.devices import has_bfloat16 as has_bfloat16
from .jobs.devices import has_dtype as has_dtype
from .jobs.devices import in_halves as in_halves
from .jobs.devices import is_out_of_memory as is_out_of_memory
from .jobs.chat_api import ChatApi as ChatApi

# Resumable work
from .decoding.lessons import Split as Split
from .formats.checkpoints import Progress as Progress
from .jobs.dependencies import collecting_dependencies as collecting_dependencies
from .jobs.dependencies import depends_on as depends_on
from .jobs.files import atomic as atomic
from .jobs.files import clear_locks as clear_locks
from .jobs.files import lock as lock
from .jobs.files import require_space as require_space
from .jobs.files import write_text as write_text
from .jobs.parts import chunked as chunked
from .jobs.parts import parts_left as parts_left
from .jobs.parts import run_parts as run_parts
from .jobs.workers import ALONE as ALONE
