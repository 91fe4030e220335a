"""A pydantic state, at the top level of a module so that a saver can find its classes."""

from pydantic import BaseModel, Field, field_validator, model_validator


class Line(BaseModel):
    sku: str
    quantity: int = Field(gt=0)
    price: float

    @field_validator("sku")
    @classmethod
    def upper_case(cls, sku):
        return sku.upper()


class Invoice(BaseModel):
    n: int
    owner: str
    lines: list[Line]
    total: float

    @field_validator("owner")
    @classmethod
    def trimmed(cls, owner):
        return owner.strip()

    @model_validator(mode="after")
    def not_negative(self):
        if self.total < 0:
            raise ValueError("the total is negative")
        return self
