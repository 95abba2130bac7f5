"""The plans and Python functions of `psc fit`, `psc decode` and `psc peek`."""

from collections.abc import Iterator
from pathlib import Path

from psc_core.decoding.guesses import decoder_recipe
from psc_core.decoding.loop import predictions_status, write_predictions
from psc_core.decoding.peek import Glimpse, glimpses
from psc_core.decoding.peek_display import print_glimpses
from psc_core.decoding.settings import Decode, FitDecoder, Peek
from psc_core.decoding.training import divide_options, fit_status, write_decoder
from psc_core.io.table_writer import earlier_provenance, table_files
from psc_core.io.tensors import is_damaged_tensors
from psc_core.stages.plan import Plan, StudySize
from psc_core.stages.stage import as_function
from psc_core.store.opponents import check_opponents

_BYTES_PER_GUESS = 400


class FitDecoderPlan(Plan[FitDecoder, Path]):
    """The plan of `psc fit`, which trains a decoder and writes its checkpoint."""

    title = "Train {count} decoder{s}"
    has_even_steps = False
    is_reproducible = False

    def outputs(self) -> list[Path]:
        return [Path(self.settings.output), self.settings.resume_file]

    def check(self) -> None:
        divide_options(self.settings.decoder, self.settings.options)
        super().check()
        check_opponents(self.settings.named_peer, self.settings.hide)

    def run(self) -> Path:
        write_decoder(self.settings)
        return Path(self.settings.output)

    def show(self, result: Path) -> None:
        print(result)

    def work_left(self) -> str:
        return fit_status(self.settings)

    def damage(self) -> str:
        checkpoint = Path(self.settings.output)
        if checkpoint.is_file() and is_damaged_tensors(checkpoint):
            return f"{checkpoint} is cut short or damaged"
        return ""


class DecodePlan(Plan[Decode, bool]):
    """The plan of `psc decode`, which writes a table of guesses."""

    title = "Guess what follows, with {count} decoder{s}"
    aliases = ("decoders",)

    def outputs(self) -> list[Path]:
        return table_files(Path(self.settings.output))

    def result_tables(self) -> list[Path]:
        return [Path(self.settings.output)]

    def check(self) -> None:
        decoder_recipe(self.settings.decoder, self.settings.options)
        super().check()

    def run(self) -> bool:
        return write_predictions(self.settings)

    def work_left(self) -> str:
        return predictions_status(self.settings)

    def require_own(self) -> None:
        earlier_provenance(Path(self.settings.output))  # It raises for somebody else's file.

    def estimate_bytes(self, size: StudySize) -> int:
        in_split = size.examples if self.settings.split in ("train", "all") else size.test_examples
        examples = min(self.settings.limit or in_split, in_split)
        return _BYTES_PER_GUESS * self.settings.samples * examples


class PeekPlan(Plan[Peek, Iterator[Glimpse]]):
    """The plan of `psc peek`, which writes no file."""

    def outputs(self) -> list[Path]:
        return []

    def run(self) -> Iterator[Glimpse]:
        return glimpses(self.settings)

    def show(self, result: Iterator[Glimpse]) -> None:
        print_glimpses(result, self.settings)


fit_decoder = as_function(FitDecoder, "fit_decoder", FitDecoderPlan)
decode = as_function(Decode, "decode", DecodePlan)
peek = as_function(Peek, "peek", PeekPlan)
