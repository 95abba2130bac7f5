# isort: skip_file

# Settings and stages
from .base.options import as_options as as_options
from .base.fields import find_setting as find_setting
from .base.fields import flat_settings as flat_settings
from .base.options import options_by_name as options_by_name
from .stages.stage import plan_stage as plan_stage
from .stages.plan import Leftover as Leftover
from .stages.plan import StudySize as StudySize
from .decoding.settings import Decode as Decode
from .decoding.settings import FitDecoder as FitDecoder
from .decoding.settings import Peek as Peek
from .decoding.stages import DecodePlan as DecodePlan
from .decoding.stages import FitDecoderPlan as FitDecoderPlan
from .decoding.stages import PeekPlan as PeekPlan
from .stages.text_settings import Dividing as Dividing
from .stages.text_settings import Prompting as Prompting
from .stages.text_settings import UnitName as UnitName

# Commands and the terminal
from .stages.flags import COMMANDS_FILE as COMMANDS_FILE
from .stages.commands import CommandGroup as CommandGroup
from .stages.flags import command_line as command_line
from .stages.flags import parameters_of as parameters_of
from .stages.flags import record_commands as record_commands
from .base.notebook import Displayed as Displayed
from .base.spelling import spelt as spelt
from .base.terminal import Bar as Bar
from .base.terminal import is_terminal as is_terminal
from .base.terminal import live as live
from .base.terminal import print_prose as print_prose
from .base.terminal import report_progress as report_progress

# Errors
from .base.errors import damaged as damaged
from .base.missing_package import not_installed as not_installed
from .base.missing_package import require_extra as require_extra

# Models from the hub
from .io.hub import hub_file as hub_file
from .io.hub import loading as loading

# Other plugins
from .registry.installed import KINDS as KINDS
from .model.lens import Head as Head
from .model.lens import Lens as Lens
from .model.loading import unload_model as unload_model
from .model.loading import load_recorded_model as load_recorded_model
from .registry.recipes import fit_parameters as fit_parameters
from .registry.recipes import first_option as first_option
from .registry.recipes import usage_of as usage_of
from .io.paths import is_input as is_input
from .registry.recipes import is_trained as is_trained
from .io.paths import new_folder as new_folder
from .io.paths import remove_paths as remove_paths
from .registry.recipes import option_parameters as option_parameters

# Sites, text and carriers
from .model.sites import sites_of_layers as sites_of_layers
from .model.carriers import SLOT as SLOT
from .model.carriers import following as following
from .model.token_text import TokenText as TokenText
from .model.token_text import ends_of_whole_characters as ends_of_whole_characters
from .model.cursor import Cursor as Cursor
from .base.interruption import check_interruption as check_interruption
from .corpus.tool_calls import parse_if_json as parse_if_json
from .corpus.tool_calls import tool_definitions as tool_definitions
from .model.chat_templates import shipped_templates as shipped_templates
from .model.chat_templates import template_text as template_text
from .text.calls import TAG as TAG
from .text.calls import CallFormat as CallFormat
from .text.calls import Layout as Layout
from .text.calls import find_layout as find_layout
from .text.division import Piece as Piece
from .text.draft import Draft as Draft
from .text.draft import tokens_before as tokens_before
from .text.kinds import kind_of as kind_of
from .text.scripts import IDEOGRAPHIC as IDEOGRAPHIC
from .text.scripts import UNSPACED as UNSPACED
from .text.scripts import WORD as WORD
from .text.scripts import encodable as encodable
from .text.scripts import mostly_latin as mostly_latin
from .text.scripts import words_of as words_of
from .text.markers import markers_named_in as markers_named_in
from .text.sections import ends_in_reasoning as ends_in_reasoning
from .corpus.messages import read_message as read_message
from .corpus.finish_reasons import is_cut_off as is_cut_off
from .corpus.messages import REASONING_FIELDS as REASONING_FIELDS

# Languages
from .contracts.language_defaults import NoDefaultError as NoDefaultError
from .contracts.language_defaults import language_of_store as language_of_store
from .contracts.language_defaults import options_for_language as options_for_language
from .text.languages import ENGLISH as ENGLISH
from .text.languages import MULTILINGUAL_ENCODER as MULTILINGUAL_ENCODER
from .text.languages import language_of as language_of

# Users' tables
from .corpus.reader import CORPUS_SCHEMA as CORPUS_SCHEMA
from .corpus.reader import Corpus as Corpus
from .corpus.reader import documents_of_row as documents_of_row
from .corpus.importers.inspect_transcript import has_response as has_response
from .corpus.importers.inspect_transcript import inspect_row as inspect_row
from .corpus.writers import other_writer_remarks as other_writer_remarks
from .corpus.turn_ids import TURN_SUFFIX as TURN_SUFFIX
from .corpus.turn_ids import conversation_of as conversation_of
from .corpus.turn_ids import turn_of as turn_of
from .corpus.grouping import GroupColumn as GroupColumn
from .corpus.groups import SPLITS as SPLITS
from .corpus.groups import find_groups as find_groups
from .corpus.groups import prompt_key as prompt_key
from .corpus.label_values import MOST_CLASSES as MOST_CLASSES
from .corpus.label_values import LabelClasses as LabelClasses
from .corpus.label_values import is_missing_among_numbers as is_missing_among_numbers
from .corpus.label_values import label_key as label_key
from .corpus.label_values import label_spelling as label_spelling
from .corpus.labels import RESULT_COLUMNS as RESULT_COLUMNS
from .corpus.labels import Labels as Labels
from .corpus.labels import renamed_labels as renamed_labels
from .store.predictions import check_prediction as check_prediction
from .store.shards import PLACE_IN_CORPUS as PLACE_IN_CORPUS
from .corpus.reader import Item as Item
from .corpus.reader import read_items as read_items
from .store.predictions import fold_number as fold_number
from .store.predictions import settle_fold as settle_fold
from .store.predictions import without_label_fold as without_label_fold
from .store.predictions import LOSS_COLUMNS as LOSS_COLUMNS
from .store.predictions import PREDICTION_COLUMNS as PREDICTION_COLUMNS
from .store.predictions import PREDICTIONS_SCHEMA as PREDICTIONS_SCHEMA
from .store.predictions import PLACE_IN_TEXT as PLACE_IN_TEXT
from .store.predictions import place_in_text as place_in_text
from .io.spool import Spool as Spool
from .io.table_reader import Record as Record
from .io.table_reader import Row as Row
from .io.table_reader import Text as Text
from .io.table_reader import check_row as check_row

# Outputs and their provenance
from .store.forecast import FORCED_SCHEMA as FORCED_SCHEMA
from .store.forecast import FORECAST_FILE as FORECAST_FILE
from .store.forecast import FORECASTS_SCHEMA as FORECASTS_SCHEMA
from .store.forecast import ALARM_COLUMNS as ALARM_COLUMNS
from .store.forecast import Alarm as Alarm
from .store.forecast import Follower as Follower
from .store.forecast import ForecastHeader as ForecastHeader
from .store.forecast import probabilities as probabilities
from .store.pooling import Pooling as Pooling
from .store.pooling import PoolingName as PoolingName
from .io.methods import Controlled as Controlled
from .io.methods import Method as Method
from .io.methods import Training as Training
from .io.digests import digest_all as digest_all
from .io.provenance import package_versions as package_versions
from .store.manifest import Manifest as Manifest
from .store.reader import read_manifest as read_manifest
from .store.writer import StoreOutput as StoreOutput
from .store.example import examples_of as examples_of
from .store.manifest import storage_dtype as storage_dtype
from .io.table_writer import TableOutput as TableOutput
from .io.table_writer import read_provenance as read_provenance
from .store.writer import require_store_or_nothing as require_store_or_nothing
from .io.table_writer import earlier_provenance as earlier_provenance
from .io.parquet import parquet_batches as parquet_batches
from .io.parquet import read_parquet as read_parquet
from .io.parquet import reading_parquet as reading_parquet
from .io.table_writer import table_files as table_files
from .io.parquet import write_parquet as write_parquet
from .io.damage import is_damaged_parquet as is_damaged_parquet
from .io.damage import set_aside as set_aside
from .io.tensors import clear_damaged_tensors as clear_damaged_tensors
from .io.tensors import is_damaged_tensors as is_damaged_tensors
from .io.tensors import gather as gather
from .io.tensors import shard_file as shard_file

# Folds and opponents
from .corpus.folds import FOLDS as FOLDS
from .corpus.folds import folds_of_examples as folds_of_examples
from .corpus.folds import folds_of_groups as folds_of_groups
from .store.folds import affords_folds as affords_folds
from .store.leaks import find_leak as find_leak
from .store.opponents import Opponent as Opponent
from .store.opponents import Opponents as Opponents
from .store.opponents import UnavailableError as UnavailableError
from .store.opponent_cache import OpponentCache as OpponentCache
from .store.peer_store import is_same_model as is_same_model
from .store.opponents import check_opponents as check_opponents
from .store.opponents import has_new_opponent as has_new_opponent
from .stages.opponent_costs import estimate_opponents as estimate_opponents
from .store.opponent_shape import UntrainedShape as UntrainedShape
from .store.opponents import describe_opponents as describe_opponents
from .store.opponents import open_opponents as open_opponents

# Outcome curves
from .curves.curve import COMMITTED as COMMITTED
from .curves.curve import commitment_point as commitment_point
from .curves.draws import DEFAULT_PRECISION as DEFAULT_PRECISION
from .curves.draws import MOST_DRAWS as MOST_DRAWS
from .curves.draws import expected_draws as expected_draws
from .curves.draws import next_draws as next_draws
from .curves.effects import UnitEffects as UnitEffects
from .curves.effects import significant_effects as significant_effects
from .curves.effects import unit_effects as unit_effects

# Devices and servers
from .base.allocator import keep_freed_memory as keep_freed_memory
from .base.allocator import return_freed_memory as return_freed_memory
from .base.devices import has_bfloat16 as has_bfloat16
from .base.devices import has_dtype as has_dtype
from .base.devices import halve_until_it_fits as halve_until_it_fits
from .base.devices import is_out_of_memory as is_out_of_memory
from .io.chat_api import ChatApi as ChatApi
from .io.chat_api import ChatError as ChatError
from .io.chat_api import without_api_key as without_api_key

# Resumable work
from .contracts.lessons import Split as Split
from .contracts.learnt_prompts import report_learnt_prompts as report_learnt_prompts
from .store.checkpoints import CheckpointHeader as CheckpointHeader
from .store.checkpoints import History as History
from .store.checkpoints import Progress as Progress
from .store.checkpoints import read_checkpoint as read_checkpoint
from .store.checkpoints import write_checkpoint as write_checkpoint
from .base.dependencies import Dependency as Dependency
from .base.dependencies import collecting_dependencies as collecting_dependencies
from .base.dependencies import depends_on as depends_on
from .io.files import clear_locks as clear_locks
from .io.files import lock as lock
from .io.files import require_space as require_space
from .io.files import write_text as write_text
from .stages.parts import chunked as chunked
from .stages.parts import chunked_by_weight as chunked_by_weight
from .stages.parts import parts_left as parts_left
from .stages.parts import run_parts as run_parts
from .stages.ray_cluster import run_on_ray as run_on_ray
from .stages.workers import ALONE as ALONE

# Rollouts
from .store.futures import BOUNDARIES_SCHEMA as BOUNDARIES_SCHEMA
from .store.futures import RETURNS_SCHEMA as RETURNS_SCHEMA
from .store.futures import ROLLOUTS_SCHEMA as ROLLOUTS_SCHEMA
from .contracts.outcome import NO_ANSWER as NO_ANSWER
from .contracts.outcome import NO_TOOL as NO_TOOL
from .contracts.outcome import Value as Value
from .store.futures import NOT_KNOWN as NOT_KNOWN
from .store.futures import NEXT_UNIT as NEXT_UNIT
from .store.futures import UNFINISHED as UNFINISHED
from .store.futures import UNREADABLE as UNREADABLE
from .store.futures import OutcomeCounts as OutcomeCounts

# Scans
from .store.scan import SCAN_COLUMNS as SCAN_COLUMNS
from .store.scan import SCAN_FILE as SCAN_FILE
from .store.scan import SCAN_SCHEMA as SCAN_SCHEMA
from .store.scan import ScanHeader as ScanHeader
from .store.scan import read_scan_header as read_scan_header
from .model.responses import tokenize_response as tokenize_response
from .model.responses import UnreadDocument as UnreadDocument
from .text.overlap import shared_length as shared_length
from .contracts.rollouts import RolloutDrawer as RolloutDrawer
from .contracts.rollouts import Sample as Sample
