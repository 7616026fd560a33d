"""Finding the parts of a policy that match no task, and the currencies that it cannot convert."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from itertools import chain

from renown_models.errors import RenownError
from renown_models.policy import Policy
from renown_streams.events.entries import Entries, split_skill_lists, unpack_entries
from renown_streams.ingest.log_reader import NO_EVENTS, EventChunk
from renown_streams.ledger.policy import list_currencies
from renown_streams.ledger.sharded_reader import scan_ledgers
from renown_streams.native.byte_column import ByteColumn
from renown_streams.store.base import Store

# Of the outcomes and currencies that a policy does not name, so that memory is bounded.
MAX_OTHER_NAMES = 200
_MAX_LISTED_NAMES = 10


class PolicyUsage:
    """Collects the outcomes, aliased names and currencies of entries, to check `policy`."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._outcomes: set[str] = set()
        self._categories: set[str] = set()
        self._skills: set[str] = set()
        self.currencies: set[str] = set()

    @staticmethod
    def from_store(store: Store, policy: Policy) -> PolicyUsage:
        """Return the usage of `policy` by every entry in `store`."""
        usage = PolicyUsage(policy)
        for ledgers in scan_ledgers(store):
            usage.observe(ledgers.entries)
        return usage

    def observe(self, entries: Entries) -> None:
        """Collect the names in `entries`, to which no policy has been applied."""
        policy = self._policy
        _add_names(self.currencies, list_currencies(entries), policy.exchange_rates)
        if policy.outcomes:
            _add_names(self._outcomes, _list_names(entries.get_column("outcome")), policy.outcomes)
        if policy.category_aliases:
            self._categories |= policy.category_aliases.keys() & _list_names(entries.category)
        if policy.skill_aliases:
            skills = _list_names(split_skill_lists(entries.skills)[1])
            self._skills |= policy.skill_aliases.keys() & skills

    def validate_outcomes(self, accepted: Collection[str] = ()) -> None:
        """Raise RenownError if no entry has one of the policy's outcomes, other than `accepted`."""
        if unused := self._policy.outcomes.keys() - self._outcomes - set(accepted):
            raise RenownError(
                f"nothing was written, as {self._describe_unused_outcomes(unused)}. Correct the "
                "policy, or give --allow-unused-outcomes"
            )

    def list_warnings(self) -> list[str]:
        """Describe each kind of name in the policy that no entry has."""
        policy = self._policy
        unused_outcomes = policy.outcomes.keys() - self._outcomes
        unused_by_table = {
            "aliases.categories": policy.category_aliases.keys() - self._categories,
            "aliases.skills": policy.skill_aliases.keys() - self._skills,
            "amounts.exchange_rates": policy.exchange_rates.keys() - self.currencies,
        }
        warnings = [self._describe_unused_outcomes(unused_outcomes)] if unused_outcomes else []
        return warnings + [
            f"no task has {_format_names(names)}, in the policy's {table}"
            for table, names in unused_by_table.items()
            if names
        ]

    def _describe_unused_outcomes(self, unused: Collection[str]) -> str:
        description = f"no task has the policy's outcome {_format_names(unused)}"
        others = self._outcomes - self._policy.outcomes.keys()
        if not others:
            return description + ("" if self._outcomes else ": no task has any `outcome`")
        nearest = get_close_matches(min(unused), others, _MAX_LISTED_NAMES, cutoff=0)
        return f"{description}: other tasks have {', '.join(map(repr, nearest))}"


def check_chunks(
    chunks: Iterable[EventChunk], policy: Policy, model_currency: str | None
) -> Iterator[EventChunk]:
    """Yield `chunks`, and then one with the warnings about `policy` and `model_currency`."""
    usage = PolicyUsage(policy)
    for chunk in chunks:
        usage.observe(unpack_entries(chunk.events.entry))
        yield chunk
    warnings = list_currency_warnings(usage.currencies, policy, model_currency)
    yield EventChunk(NO_EVENTS, [], 1, warnings=usage.list_warnings() + warnings)


def list_currency_warnings(
    currencies: Collection[str], policy: Policy, model_currency: str | None
) -> list[str]:
    """Describe the amounts in `currencies` that are unknown to a model with `policy`, if any.

    `model_currency` is the model's `currency`.
    """
    known = set(policy.exchange_rates) or ({model_currency} if model_currency else set())
    unknown = set(currencies) - known
    if not (policy.has_size_weighting and len(unknown) > (0 if known else 1)):
        return []
    names = _format_names(unknown)
    if policy.exchange_rates:
        problem = f"amounts in {names} count as unknown, as they have no exchange rate"
    elif known:
        problem = f"amounts in {names} count as unknown, as the model's are in {model_currency!r}"
    else:
        problem = (
            f"amounts in the currencies {names} have no exchange rates, so only those in one "
            "currency are compared, and the others count as unknown"
        )
    return [f"{problem}: give [amounts] exchange_rates in a policy"]


def _list_names(column: ByteColumn) -> list[str]:
    return list(filter(None, column.find_distinct()[0].to_texts()))


def _add_names(seen: set[str], names: Iterable[str], policy_names: Collection[str]) -> None:
    for name in names:
        if name in policy_names or len(seen) < len(policy_names) + MAX_OTHER_NAMES:
            seen.add(name)


def _format_names(names: Collection[str]) -> str:
    listed = map(repr, sorted(names)[:_MAX_LISTED_NAMES])
    excess_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(chain(listed, [f"{excess_count:,} more"] * (excess_count > 0)))
