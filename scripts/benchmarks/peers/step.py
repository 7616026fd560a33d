"""Renown's compiled filter step for one event at a time, with minimal call overhead."""

import argparse
import struct
from datetime import datetime
from functools import cache
from pathlib import Path

import msgspec
import numba
import numpy as np

from renown_models import model_file
from renown_models.competencies import CompetencyTable, get_task_competency
from renown_models.fold import REPORT, STEP, Job, Predictions, Program, States
from renown_models.kinds import load_kind
from renown_models.names import hash_name
from renown_models.tasks import Tasks


def parse_arguments() -> argparse.Namespace:
    """Parse the options of `renown run` that the peers use, and ignore the others."""
    parser = argparse.ArgumentParser()
    for name in ("kafka", "store", "group", "topic", "changes-topic", "model"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--commit-interval", type=float, default=1.0)
    return parser.parse_known_args()[0]


class Event(msgspec.Struct, gc=False):
    worker_id: str
    task_id: str
    completed_at: datetime
    rating: float
    employer_id: str
    category: str
    skills: list[str]
    amount: float
    hours: float
    hourly_rate: float


class Change(msgspec.Struct, gc=False):
    worker_id: str
    epoch: int
    version: int
    cause: str
    task_id: str
    at: datetime
    model: str
    score: float
    previous: float
    low: float
    high: float
    tasks: int
    competencies: dict[str, float]


@cache
def encode_name_code(name: str) -> bytes:
    return struct.pack("q", hash_name(np.frombuffer(bytearray(name.encode()), np.uint8)))


def make_step(path: str):
    """Return a step function for the model file at `path`.

    It maps a stored state (or b"") and a JSON event to the next state and a JSON change.
    """
    model = model_file.load(Path(path))
    kind = load_kind(model.kind)
    parameters = model.parameters
    model_id = model_file.compute_model_id(model)
    run = kind.run
    state_capacity, scratch_size = kind.get_buffer_sizes(parameters)
    lowest = model.scale.lowest
    span = model.scale.highest - model.scale.lowest
    decode = msgspec.json.Decoder(Event).decode
    encode = msgspec.json.Encoder().encode

    # Unboxing arguments dominates a call, so the parameters are compile-time constants, and all
    # other arrays are views of three buffers.
    @numba.njit
    def run_step(
        floats, ints, octets, stored_state, codes, seconds, rating, amount, hours, hourly_rate
    ):
        old_state = np.frombuffer(stored_state, np.float64)
        names = np.frombuffer(codes, np.int64)
        output = floats[:128]
        row = floats[128:133]
        missing = floats[133:134]
        new_state = floats[256 : 258 + state_capacity]
        input_state = floats[258 + state_capacity :][:state_capacity]
        row[0] = seconds / 86_400
        row[1] = (rating - lowest) / span
        row[2] = amount
        row[3] = hours
        row[4] = hourly_rate
        missing[0] = np.nan
        for i in range(2, len(old_state)):
            input_state[i - 2] = old_state[i]
        for i in range(len(names)):
            ints[128 + i] = names[i]
        ints[3] = 2  # action count
        ints[5] = len(names) - 2  # skill count
        ints[7] = max(len(old_state) - 2, 0)  # state size
        octets[0] = STEP
        octets[1] = REPORT
        zeros = ints[:2]
        text = octets[:0]
        skills = ints[130 : 128 + len(names)]
        name_columns = (ints[128:129], ints[129:130], ints[4:6], skills)
        floats[134] = 1.0
        policy_columns = (zeros, floats[134:135], octets[:1].view(np.bool_))  # STEP is 0
        task = Tasks(
            row[:1],
            row[1:2],
            *name_columns,
            row[2:3],
            row[3:4],
            row[4:],
            zeros,
            text,
            missing,
            missing,
            *policy_columns,
        )
        published_question = Tasks(
            missing,
            missing,
            zeros,
            zeros,
            zeros,
            zeros,
            missing,
            missing,
            missing,
            zeros,
            text,
            missing,
            missing,
            *policy_columns,
        )
        estimates = output[:3].reshape(1, 3)
        predictions = Predictions(estimates, ints[10:12], ints[16:128], output[5:])
        states = States(ints[6:8], input_state), States(ints[8:10], new_state[2:])
        scratch = floats[len(floats) - scratch_size :]
        # Like the other peers, it lists the task's own competencies and no others.
        ints[13] = count = len(names) - 1
        keys = ints[256 : 256 + count]
        for i in range(count):
            keys[i] = get_task_competency(task, 0, i)
        is_complete = octets[:1].view(np.bool_)
        table = CompetencyTable(keys, floats[134:256], zeros[:1], ints[13:14], is_complete)
        job = Job(
            Program(ints[2:4], octets, zeros),
            task,
            published_question,
            table,
            *states,
            predictions,
            scratch,
            state_capacity,
            False,
        )
        run(parameters, job, 0, 0)
        for i in range(5 + ints[11]):
            output[i] = np.rint((lowest + output[i] * span) * 1e6) / 1e6
        output[3], output[4] = (old_state[0] + 1, old_state[1]) if len(old_state) else (1.0, np.nan)
        new_state[0] = output[3]  # task count
        new_state[1] = output[0]  # score
        return 5 + ints[11], 258 + ints[9]

    floats = np.zeros(258 + 2 * state_capacity + scratch_size)
    ints = np.zeros(384, np.int64)
    octets = np.zeros(2, np.uint8)
    view = memoryview(floats)
    assert model.kind == "joint", f"expected a joint model, found {model.kind}"

    def step(stored_state: bytes, value: bytes) -> tuple[bytes, bytes]:
        event = decode(value)
        names = [event.category, *sorted(event.skills)]
        codes = encode_name_code(event.employer_id) + b"".join(map(encode_name_code, names))
        numbers = (
            event.completed_at.timestamp(),
            event.rating,
            event.amount,
            event.hours,
            event.hourly_rate,
        )
        output_size, end = run_step(floats, ints, octets, stored_state, codes, *numbers)
        score, low, high, count, previous, *scores = view[:output_size].tolist()
        header_fields = (
            event.worker_id,
            1,
            int(count),
            "completed",
            event.task_id,
            event.completed_at,
            model_id,
        )
        competencies = dict(zip(names, scores, strict=True))
        change = Change(*header_fields, score, previous, low, high, int(count), competencies)
        return view[256:end].tobytes(), encode(change)

    return step
