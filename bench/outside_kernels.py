"""Kernels that others wrote, unchanged, compiled by anytile and by NVIDIA's tileiras.

It times the launches that record_launches.py stored. docs/performance.md has the commands and the method.
"""

import statistics
from dataclasses import dataclass

import torch
from compared_launches import Arguments, Row, argument_parser, best_time, compare, long_cases
from recorded_launch import RecordedLaunch

import anytile


@dataclass(frozen=True)
class Backend:
    name: str

    def run(self, launch: RecordedLaunch, args: Arguments) -> None:
        anytile.launch(torch.cuda.current_stream(), launch.grid, launch.kernel, args, backend=self.name)

    def describe(self, launch: RecordedLaunch, args: Arguments) -> Row:
        if self.name != "cuda":
            return {}
        trials = anytile.tune(
            None, lambda _: launch.grid, launch.kernel, lambda _: args, [()], choices=[{}], target="sm_90a"
        )
        return {"estimate": 1e6 * trials[0].seconds}


def judge_estimates(rows: list[Row]) -> None:
    errors, regrets = [], []
    for tried in long_cases(rows, "cuda", "nvidia"):
        timed, best = [row for row in tried if "cuda" in row], best_time(tried, "cuda")
        errors += [abs(row["estimate"] / best - 1) for row in timed if row["cuda"] == best]
        if len(timed) > 1:
            regrets.append(min(timed, key=lambda row: row["estimate"])["cuda"] / best - 1)
    for what, shares in [("The estimate's error", errors), ("The loss from tuning by estimates", regrets)]:
        if shares:
            median, worst = statistics.median(shares), max(shares)
            print(f"{what}, in {len(shares)} cases: median {median:.0%}, worst {worst:.0%}")


if __name__ == "__main__":
    backends = {name: Backend(name) for name in ("cuda", "nvidia")}
    judge_estimates(compare(argument_parser(__doc__).parse_args(), {**backends}))
