"""What has been explored, as plain data: branches, their units, and what was found at each."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from psc_core.contracts.rollouts import Sample
from psc_core.corpus.document import Document
from psc_core.model.protocol import ModelInfo
from psc_core.text.division import Division

VERSION = 1


class Push(BaseModel):
    """A step along a forecast's direction, at one boundary, as `psc forecast --steer` makes it."""

    model_config = ConfigDict(frozen=True)

    forecast: str
    strength: float
    """In the stream's usual distance from its mean. A negative one lowers the forecast."""


class PlacedPush(Push):
    """A push that a branch has had."""

    written: int
    """How many tokens of the response come before its boundary."""


class ForecastReading(BaseModel):
    """One forecast at one boundary."""

    value: float | dict[str, float]
    """A number, a probability, or one for each class. It is pooled as the forecast was fitted."""
    flagged: bool | None
    """Whether it is above the forecast's threshold, if there is one."""
    words: str


class Guess(BaseModel):
    """One decoder's guess at one boundary."""

    text: str
    skipped: str | None = None
    """Why the decoder gave no text, if so."""


class Share(BaseModel):
    """One outcome's estimated probability at a boundary, with its 95% interval."""

    outcome: str
    count: int
    probability: float
    low: float
    high: float


class RolloutSet(BaseModel):
    """The rollouts from one boundary that were drawn and read alike."""

    outcome: str
    push: Push | None = None
    """A push for these rollouts alone, in place of any that the branch has at this boundary."""
    max_new_tokens: int | None = None
    """Their limit, if it is not what the branch's own leaves."""
    samples: list[Sample] = []
    shares: list[Share] = []
    """They draw on the neighbouring boundaries too. The outcome `next` has none."""
    actual: str | None = None
    """The outcome that the branch itself has from here, if that is known."""

    @property
    def question(self) -> tuple[str, Push | None, int | None]:
        """What the sets of one curve have in common."""
        return self.outcome, self.push, self.max_new_tokens


class BranchUnit(BaseModel):
    """A boundary, with the unit that follows it."""

    written: int
    """How many tokens of the response come before the boundary."""
    gap: str = ""
    """What stands between the unit before and this one: white space, markers, another section."""
    text: str = ""
    section: str = "answer"
    by_hand: bool = False
    """Whether some of it was written or moved by hand."""
    typed: str = ""
    """Its text up to where the model took over, if it is `by_hand`."""
    push: Push | None = None
    forecasts: dict[str, ForecastReading] = {}
    guesses: dict[str, Guess] = {}
    rollouts: list[RolloutSet] = []


class Branch(BaseModel):
    """One response to a prompt. Its `text` is each unit's `gap` and `text`, and then the `tail`."""

    id: str
    root: str
    """The first branch of its prompt or transcript, which may have been removed."""
    parent: str | None = None
    """The branch that it was made from, which may have been removed."""
    forked_at: int | None = None
    """The index of the first unit that may differ from the parent's."""
    origin: Literal["sampled", "stored", "begun", "edited", "deleted", "pushed"]
    """What made this branch, whatever made its parent."""
    replaced: str | None = None
    """The parent's unit that was edited or deleted to make this branch."""
    edited: bool = False
    """Whether some of its text was written or moved by hand, here or in a parent."""
    pushes: list[PlacedPush] = []
    transcript: str | None = None
    """The stored transcript that it comes from."""
    messages: list[dict[str, Any]]
    """What came before the response. Of a stored conversation, only the template's text is known,
    which is then one message with the role `context`."""
    text: str = ""
    units: list[BranchUnit] = []
    tail: str = ""
    finished: bool = False
    """Whether the model has ended the response."""
    notes: list[str] = []
    """What a reader must know to judge its forecasts, guesses and rollouts."""

    document: Document = Field(repr=False)
    """The prompt as a corpus has it. Its id is that of the first branch, and seeds the guesses."""
    prompt_tokens: list[int] = Field(repr=False)
    tokens: list[int] = Field(repr=False)
    spans_by_hand: list[tuple[int, int]] = []
    """The start and the end of each run of `tokens` that was written by hand. An empty run stands
    where a unit was deleted."""
    sampling: dict[str, int | float]
    """The temperature, top-k and so on, for the response and for its rollouts."""
    limit: int
    """The most tokens of the response and its rollouts. Branches share it, so that they compare."""
    seed: int


class Exploration(BaseModel):
    """All the branches of an `Explorer`, and what they were made with."""

    format: Literal["exploration"] = "exploration"
    version: int = VERSION
    model: ModelInfo
    division: Division
    forecasts: dict[str, str]
    """A hash of each forecast, by its name."""
    decoders: dict[str, str]
    """A hash of each decoder's options, by its name."""
    branches: list[Branch] = []
    branches_made: int = 0
    """Removed ones count too, so that no id is given twice."""


class Update(BaseModel):
    """One step of long work, which has changed a branch."""

    kind: Literal["text", "forecast", "guess", "rollouts"]
    branch: str
    unit: int | None
    """The first unit that has changed, if any has."""
    text: str = ""
    """The characters that the model has just written."""
    done: int
    total: int
    """Of tokens, boundaries, guesses or rollouts. A response may end before its total."""
