"""`msmrc report`: writes one HTML page of a model's figures and answers."""

import argparse
import logging

from msmrc_jax import storage
from msmrc_jax.analysis.report import report
from msmrc_jax.analysis.study import Study
from msmrc_jax.artifacts.stored import is_run
from msmrc_jax.cli import destinations, flags
from msmrc_jax.dataset.reading import read_examples
from msmrc_jax.evaluation.evaluating import labelled

logger = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    examples = list(read_examples(arguments.data, **flags.layout(arguments)))
    with destinations.opened(arguments.output, arguments) as file:
        study = Study(
            arguments.model,
            labelled(examples, arguments.references, arguments.data),
            step=arguments.step,
            revision=arguments.revision,
            limit=arguments.limit,
            references=arguments.references,
            abstain=not arguments.no_abstain,
            **flags.reader_settings(arguments),
        )
        run_folder = arguments.model if is_run(storage.as_path(arguments.model)) else None
        file.write(report(study, arguments.data, run_folder, arguments.show_answers))
    logger.info("Wrote %s.", arguments.output)
