"""The settings of `psc resample`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Annotated, Any

from annotated_types import Ge, Gt, Le, Lt

from psc_core import Flag, ModelSpec, PscError, Sampling, Workers, kit
from psc_core.internal import ALONE

_PERTURBED_SAMPLES = 4
_Samples = Annotated[kit.Count, Le(100_000)]
_OF_SCREENING = ("screen_share",)
_OF_PERTURBING = ("perturb_samples", "same_meaning", "encoder")
_OF_A_LOCAL_MODEL = tuple(field.name for field in fields(ModelSpec) if field.name != "name")
_OF_IMPORTING = ("store", "outcome", "output", "rollouts", "model")


@dataclass(frozen=True)
class Resample(kit.Serving, kit.Settings):
    """Continue each response of a store from each of its boundaries, and read where it ends up.

    Run it again to resume, or to add samples or documents. No rollout is drawn twice.
    """

    unrecorded = ("api_base", "concurrency", "dry_run")

    store: kit.Input
    outcome: str
    """Read this from each rollout: answer, correct:LABEL, matches:REGEX, next, or another that
    `psc plugins` lists."""
    output: kit.Location
    """This folder gets rollouts.parquet, results.duckdb and report.html."""
    _: KW_ONLY
    samples: Annotated[_Samples | None, Flag(metavar="N")] = None
    """Draw exactly this many rollouts at each boundary."""
    precision: Annotated[float | None, Gt(0), Lt(1), Flag(metavar="E")] = None
    """Draw where a curve is least sure, until its expected error is at most this: the
    total-variation distance, averaged over the response's boundaries. Without --samples, the
    default is 0.06."""
    limit: Annotated[kit.Count | None, Flag(metavar="DOCUMENTS")] = None
    """Take only this many documents, from the first. With --screen, it counts the kept ones."""
    split: Annotated[str, Flag(choices=("all", "train", "validation", "test"))] = "all"
    """Take only the documents of this split."""
    max_new_tokens: Annotated[kit.Count | None, Flag(metavar="N")] = None
    """Cut each rollout off after this many tokens. The default is what the corpus's limit left at
    its boundary."""
    screen: Annotated[Annotated[int, Ge(2), Le(100_000)] | None, Flag(metavar="N")] = None
    """First draw this many rollouts from the start of each response, and keep only the documents
    whose outcome varies."""
    screen_share: Annotated[float, Gt(0), Lt(1)] = 0.75
    """An outcome varies if its commonest value has at most this share of those rollouts."""
    perturb: bool = False
    """Also put a unit of another meaning in the place of each true one, and see what comes back."""
    perturb_samples: Annotated[_Samples | None, Flag(metavar="N")] = None
    """Draw this many perturbed rollouts at a boundary. The default is --samples, or else 4."""
    same_meaning: Annotated[float, Gt(0), Le(1), Flag(metavar="COSINE")] = 0.8
    """Two units mean the same if they hold the same numbers, and have at least this cosine. With
    three numbers or more, the numbers alone decide."""
    encoder: str | None = None
    """Take that cosine with this sentence encoder. The default suits the store's language."""
    rollouts: Annotated[kit.Location | None, Flag(metavar="TABLE")] = None
    """Draw nothing, and take the rollouts from this table. A table of outcomes that belongs to no
    store goes in the place of STORE."""
    dry_run: bool = False
    """Only say how many tokens it would take."""
    temperature: Annotated[float | None, Ge(0)] = None
    """The temperature that wrote the corpus, if the store does not record it."""
    top_k: Annotated[int | None, Ge(0)] = None
    """The top-k that wrote the corpus, if the store does not record it."""
    top_p: float | None = None
    """The top-p that wrote the corpus, if the store does not record it."""
    min_p: float | None = None
    """The min-p that wrote the corpus, if the store does not record it."""
    repetition_penalty: float | None = None
    """The repetition penalty that wrote the corpus, if the store does not record it."""
    seed: kit.Seed = 0
    model: kit.StoreModel = None
    workers: Workers = ALONE

    @property
    def given_sampling(self) -> dict[str, Any]:
        """The fields of `Sampling` that the flags give."""
        values = {name: getattr(self, name) for name in Sampling.NEUTRAL}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def perturbed_samples(self) -> int:
        """How many perturbed rollouts a boundary gets."""
        if not self.perturb:
            return 0
        return self.perturb_samples or self.samples or _PERTURBED_SAMPLES

    def check(self) -> None:
        Sampling(max_new_tokens=self.max_new_tokens or 1, **self.given_sampling)
        self.check_server()
        if self.samples and self.precision:
            raise PscError("--samples and --precision both say how much to draw. Leave one out.")
        if self.rollouts:
            self.check_import()
        if self.api_base:
            self._refuse(_OF_A_LOCAL_MODEL, "with --api-base, where the server runs the model")
        if not self.screen:
            self._refuse(_OF_SCREENING, "without --screen")
        elif self.screen_share * self.screen < 1:
            raise PscError(f"No outcome of {self.screen} rollouts is rarer than --screen-share.")
        if not self.perturb:
            self._refuse(_OF_PERTURBING, "without --perturb")
        if self.samples and self.perturbed_samples > self.samples:
            raise PscError(
                "Perturbed rollouts are compared with as many plain ones, so --perturb-samples "
                "cannot be above --samples."
            )

    def check_import(self) -> None:
        """Raise if a setting is given that only drawing has a use for."""
        of_drawing = [key for key in self.flags() if key not in _OF_IMPORTING]
        self._refuse(of_drawing, "on rollouts that were made elsewhere")

    def _refuse(self, keys: Iterable[str], reason: str) -> None:
        given = self.flags()
        flags = [f"--{key.replace('_', '-')}" for key in keys if key in given]
        if flags:
            raise PscError(f"{' and '.join(flags)} cannot take effect {reason}. Leave that out.")
