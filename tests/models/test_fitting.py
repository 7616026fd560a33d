import numpy as np
import pytest

from renown_models.errors import RenownError
from renown_models.fitting import fit, get_options_schema
from renown_models.kinds import PACKAGES
from tests.models.logs import simulate_history


@pytest.mark.parametrize("kind", PACKAGES)
def test_every_option_is_described_and_reads_its_default_from_a_string(kind):
    schema = get_options_schema(kind)
    for name, field in schema.model_fields.items():
        assert field.description
        if field.default is not None:
            values = field.default if isinstance(field.default, tuple) else [field.default]
            parsed = schema.model_validate({name: ",".join(map(str, values))})
            assert getattr(parsed, name) == field.default


@pytest.mark.parametrize("kind", PACKAGES)
def test_an_unknown_option_lists_the_valid_ones(kind):
    with pytest.raises(RenownError, match=r"no option 'sede'.*seed"):
        fit(simulate_history(300), kind, {"sede": "1"})


@pytest.mark.parametrize(
    ("kind", "name", "value", "cause"),
    [
        ("lds", "transfer", "full", "'none', 'basic' or 'extended'"),
        ("lds", "prior", "9,1", "no option"),
        ("lds", "clip", "nan", "clip=nan"),
        ("binomial", "prior", "1,2,3", "at most 2"),
        ("binomial", "prior", "9", "two weights"),
        ("multinomial", "prior", "0,0,5", "two weights"),
        ("multinomial", "prior", "1,nan,5", "prior=1,nan,5"),
        ("hmm", "states", "2,99", "12"),
        ("hmm", "emission", "beta,gamma", "'beta', 'normal' or 'exponential'"),
        ("hmm", "embedding", "bert", "word2vec"),
    ],
)
def test_invalid_option_value_error_names_the_cause(kind, name, value, cause):
    with pytest.raises(RenownError, match=cause):
        fit(simulate_history(300), kind, {name: value})


def test_an_unknown_kind_lists_the_kinds():
    with pytest.raises(RenownError, match="joint, binomial"):
        fit(simulate_history(300), "lstm")


def test_empty_history_is_rejected():
    with pytest.raises(RenownError, match="no rated tasks"):
        fit(simulate_history(300).filter_rows(np.zeros(300, bool)), "lds")
