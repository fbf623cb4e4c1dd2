"""The base of every section of a runcard, and the types that several use."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from n3check.core.limits import Limit


def _whole(value: Any) -> Any:
    """Let `1e3` stand for 1000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0, le=1e38)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]


def within(limit: Limit) -> AfterValidator:
    return AfterValidator(lambda number: limit.require(number))


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, content: Any) -> Any:
        """n3fit reads a null switch as false, not as its default, so those are refused."""
        if not isinstance(content, dict):
            return content
        optional = {
            name
            for name, field in cls.model_fields.items()
            if not field.is_required() and field.annotation is not bool
        }
        return {k: v for k, v in content.items() if v is not None or k not in optional}
