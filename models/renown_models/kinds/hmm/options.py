"""The options of `hmm`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from renown_models.kinds.hmm.parameters import EMISSIONS, TRANSITIONS
from renown_models.kinds.list_option import ListOption

EmbeddingMethod = Literal[
    "word2vec", "doc2vec", "gmm", "text-word2vec", "text-doc2vec", "categories"
]

_PAPER_SEARCH_GRID = {"states": (2, 3, 4, 5, 6), "transition": TRANSITIONS, "emission": EMISSIONS}


class Options(BaseModel):
    """Fitting options. A field with several values is searched."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    seed: int = Field(0, ge=0, lt=2**32, description="Seed of the embedding, starts and folds.")
    embedding: Literal["auto", EmbeddingMethod] = Field(
        "auto", description="What gives a task its vector. `auto` goes by what the log has."
    )
    skill_lists: Path | None = Field(
        None, description="A CSV file whose `skills` column also trains the embedding."
    )
    text_is_description: bool = Field(
        False, description="The text is known before the task starts, so predictions may read it."
    )
    competencies: ListOption[Annotated[int, Field(ge=1, le=64)]] = Field(
        (10,), description="How many competencies. Searched by held-out rank correlation."
    )
    temperature: ListOption[Annotated[float, Field(ge=0.01, le=100)]] = Field(
        (1.0, 0.5, 0.25, 0.125), description="Of the softmax. Searched by squared error."
    )
    states: ListOption[Annotated[int, Field(ge=2, le=12)]] = Field(
        (3,), description="Hidden states of a competency. Searched by cross-validated BIC."
    )
    transition: ListOption[Literal["multinomial", "ordered", "constrained"]] = Field(
        ("multinomial",), description="The logit of moves. Searched by cross-validated BIC."
    )
    emission: ListOption[Literal["beta", "normal", "exponential"]] = Field(
        ("beta",), description="The density of ratings. Searched by cross-validated BIC."
    )
    search: bool = Field(
        False, description="Search the paper's states, transitions and emissions, unless given."
    )
    folds: int = Field(3, ge=2, le=100, description="Folds of workers in a search.")
    covariates: bool = Field(True, description="Let the worker's record shift moves and ratings.")
    aggregation: Literal["sum", "largest", "linear"] = Field(
        "sum", description="How competencies make a score."
    )
    conservative: bool = Field(False, description="Average the score with the running mean.")
    restarts: int = Field(4, ge=1, le=1000, description="Starting points of the optimiser.")
    iterations: int = Field(150, ge=1, le=100_000, description="Maximum L-BFGS iterations.")

    def get_candidates(self, name: str) -> tuple[Any, ...]:
        """Return the values to search for `name`: "states", "transition" or "emission"."""
        use_paper_grid = self.search and name not in self.model_fields_set
        return tuple(_PAPER_SEARCH_GRID[name] if use_paper_grid else getattr(self, name))
