"""The keys of a runcard for the shipped minibatch fit."""

from typing import Annotated

from pydantic import ConfigDict, Field

from n3check.core import limits
from n3check.formats.runcard.options import Options
from n3check.formats.runcard.section import Section, Seed, Whole, within


class MinibatchParameters(Section):
    model_config = ConfigDict(extra="forbid")

    epochs: Annotated[Whole, Field(ge=1), within(limits.MINIBATCH_EPOCHS)] = 8
    batch_size: Annotated[Whole, Field(ge=1, le=10_000)] = 16
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    dropout_seed: Seed = 0


class MinibatchCard(Section):
    model_config = ConfigDict(extra="forbid")

    description: str = ""
    trvlseed: Seed = 1  # the order of the rows
    nnseed: Seed = 2  # the initial weights
    mcseed: Seed = 3  # the data
    parameters: MinibatchParameters = MinibatchParameters()
    n3check: Options = Options()
