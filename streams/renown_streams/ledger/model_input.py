"""The only conversion from entries to model input, for updates, queries, fitting and evaluation."""

import numpy as np

from renown_models.arrays import compute_offsets
from renown_models.scale import RatingScales
from renown_models.tasks import MICROSECONDS_PER_DAY, Tasks
from renown_streams.events.entries import Entries, split_skill_lists
from renown_streams.native.byte_column import concat_rows


def build_model_input(entries: Entries, scales: RatingScales) -> Tasks:
    """Return a task for each of `entries`, with ratings normalized by `scales`.

    The caller applies only the counted rows to a model.
    """
    skill_start, skills = split_skill_lists(entries.skills)
    private = entries.get_column("private_rating")
    return Tasks(
        day=entries.at / MICROSECONDS_PER_DAY,
        rating=scales.public.to_unit(entries.rating),
        employer=entries.employer_id.compute_hashes(),
        category=entries.category.compute_hashes(),
        skill_start=skill_start,
        skills=skills.compute_hashes(),
        amount=entries.get_column("amount"),
        hours=entries.get_column("hours"),
        hourly_rate=entries.get_column("hourly_rate"),
        text_start=compute_offsets(entries.text.lengths),
        text=concat_rows(entries.text).data,
        private_rating=scales.private.to_unit(private) if scales.private else private * np.nan,
        hiring_rate=entries.get_column("hiring_rate"),
        currency=entries.get_column("currency").compute_hashes(),
        weight=entries.weight,
        is_imputed=entries.is_imputed,
    )
