"""Trains what an order of work asks for, and asks it again whenever a trial ends."""

import time
from dataclasses import replace
from pathlib import Path

from audit.analysis.campaign import Stage, certain_stages
from audit.counts import counted
from audit.data.registry import DATASETS
from audit.runner.scheduling.jobs import START, Job
from audit.runner.scheduling.planning import Plan, RunOptions, make_plan
from audit.runner.scheduling.preflight import run_preflight
from audit.runner.scheduling.progress import RunProgress
from audit.runner.scheduling.run import RunSummary, drive, opened_runner, write_manifest
from audit.runner.trial.provenance import has_uncommitted_code
from audit.store.evidence import Evidence
from audit.store.store import Store
from audit.study.order import Order


class Campaign:
    """It writes only to the options' store. The order sets their protocol, arms and seeds."""

    def __init__(self, order: Order, published: Path, options: RunOptions) -> None:
        self._order = order
        self._options = options
        self._evidence = Evidence([published, Path(options.store)])
        self._progress = RunProgress([], {})
        self._plans: dict[RunOptions, Plan] = {}

    def stages(self) -> list[Stage]:
        """What is missing, and will be needed whatever it shows. Writes nothing."""
        return certain_stages(self._evidence, self._order, self._options.data_path)

    def run(self) -> RunSummary:
        """Signals act as they do on a run."""
        started, say = time.monotonic(), self._progress.say
        if has_uncommitted_code():
            say("note: the code has uncommitted changes, and the records will say so")
        with opened_runner(self._options, self._progress) as (runner, executor):
            jobs = self._jobs()
            say(f"{counted(len(jobs), 'training')} to run; a look may add more")
            executor.prepare(jobs, self._progress)
            run_preflight(jobs, runner, executor, self._options.deadline(started))
            results = drive(jobs, runner, executor, self._options.deadline(started), self._jobs)
        summary = RunSummary.of(results, 0, 0, started)
        return replace(summary, remaining=len(self._jobs()) - summary.failed)

    def _jobs(self) -> list[Job]:
        """Those that were begun, then the others in the order's."""
        planned = None
        # A new manifest can bring stored records into a study, and so change what is missing.
        while planned != len(self._plans):
            planned = len(self._plans)
            stages = [(stage, self._plan(stage)) for stage in self.stages()]
        jobs, positions = {}, {}
        for stage, plan in stages:
            for job in plan.jobs:
                if job.trial.seed in stage.seeds:
                    jobs[job.id], positions[job.id] = job, plan.states[job.id].position
        for problem in sorted(self._evidence.damaged):
            self._progress.say_once(f"note: not used: {problem}")
        self._progress.expect(list(jobs.values()), positions)
        return sorted(jobs.values(), key=lambda job: positions[job.id] == START)

    def _plan(self, stage: Stage) -> Plan:
        # From seed 0, so that a stage has one manifest however often it is resumed.
        options = replace(
            self._options,
            protocol=stage.protocol,
            budget=stage.budget,
            backend=stage.backend,
            arms=stage.arms,
            trials=max(stage.seeds) + 1 if stage.arms else None,
            reuse=False,
        )
        if options not in self._plans:
            plan = self._plans[options] = make_plan(options)
            for note in plan.notes:
                self._progress.say_once(f"note: {note}")
            if options.scheduler is None:
                DATASETS[plan.manifest.study.data.name].prepare(options.data_path)
            write_manifest(Store(Path(options.store)), plan.manifest, self._progress)
        return self._plans[options]
