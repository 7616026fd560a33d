"""Extract the code blocks of a Markdown page, and run its console transcripts."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scripts.harness.servers import wait_until

# A command with this comment reads an eventually consistent result, so it is polled.
POLL_COMMENT = "# repeat"


class Step(NamedTuple):
    """A `command` of a transcript. In `expected_output`, `...` matches any text."""

    command: str
    expected_output: str

    def matches_output(self, output: str) -> bool:
        pattern = ".*".join(map(re.escape, self.expected_output.split("...")))
        return bool(re.fullmatch(pattern, re.sub(r" +\n", "\n", output).strip("\n"), re.DOTALL))


def read_code_blocks(page: Path, language: str) -> list[str]:
    """Return the text of each block of `page` that is fenced as `language`."""
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def read_steps(page: Path) -> list[Step]:
    """Return the commands of the `console` blocks of `page`. Each is one line after `$ `."""
    transcript = "".join(read_code_blocks(page, "console"))
    entries = re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]
    return [
        Step(command, output.strip("\n"))
        for command, _, output in (entry.partition("\n") for entry in entries)
    ]


def run_steps(steps: list[Step], directory: Path, environment: dict[str, str]) -> None:
    """Run `steps` in one shell in `directory`. Assert that each succeeds with its output."""
    output_file = directory / "step-output"
    shell = subprocess.Popen(
        ["bash"],
        cwd=directory,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def run_command(command: str) -> tuple[int, str]:
        # A background job keeps its output file open, so each command gets a new one.
        output_file.unlink(missing_ok=True)
        shell.stdin.write(f"{{ {command}\n}} >'{output_file}' 2>&1 </dev/null; echo $?\n")
        shell.stdin.flush()
        return int(shell.stdout.readline()), output_file.read_text()

    def run_step(step: Step) -> None:
        if POLL_COMMENT in step.command:
            with suppress(TimeoutError):
                wait_until(lambda: step.matches_output(run_command(step.command)[1]), step.command)
        exit_code, output = run_command(step.command)
        assert exit_code == 0 and step.matches_output(output), (
            f"$ {step.command}\nexpected:\n{step.expected_output}\n"
            f"got, with exit code {exit_code}:\n{output}"
        )

    try:
        for step in steps:
            run_step(step)
    finally:
        shell.communicate("jobs -pr | xargs -r kill -KILL\n")
