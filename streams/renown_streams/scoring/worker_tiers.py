"""The tiers of an update: each worker's new one, and each change's own and previous one."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from renown_models.arrays import Ints
from renown_models.model import Model
from renown_models.tier_fold import TieredRun
from renown_models.tier_rules import build_tier_rules
from renown_streams.ledger.format.heads import Heads, pack_states
from renown_streams.native.byte_column import ByteColumn, concat_rows
from renown_streams.scoring.update_plan import UpdatePlan


class TierUpdate(NamedTuple):
    """`state` and `level` are indexed by worker, and `change_level` by published change."""

    names: ByteColumn  # by level; empty for no tier
    state: ByteColumn
    level: Ints
    change_level: Ints

    @staticmethod
    def from_run(model: Model, plan: UpdatePlan, run: TieredRun) -> TierUpdate:
        """Select from `run`, which is the result of `plan` under `model`."""
        return TierUpdate(
            _encode_tier_names(model),
            pack_states(run.tier_states).take(plan.final_run),
            run.levels[plan.final_answer],
            run.levels[plan.change_answer],
        )

    def get_previous_names(self, heads: Heads, worker: Ints) -> ByteColumn:
        """Return the tier in the change before each change, whose `worker` indexes `heads`.

        A head stores that tier by name, since it may be one of an earlier policy.
        """
        is_first = np.diff(worker, prepend=-1) != 0
        return concat_rows(
            heads.published_tier.take(worker).keep_where(is_first),
            self.names.take(np.roll(self.change_level, 1)).keep_where(~is_first),
        )


@lru_cache(maxsize=2)
def _encode_tier_names(model: Model) -> ByteColumn:
    return ByteColumn.from_texts([name or "" for name in build_tier_rules(model).names])
