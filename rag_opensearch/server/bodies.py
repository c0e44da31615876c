"""What the bodies of requests have in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from rag_opensearch.generation.claims import check_claim
from rag_opensearch.retrieval.retriever import check_question
from rag_opensearch.settings import MAX_QUESTION_LENGTH, MAX_TURN_LENGTH, MAX_TURNS
from rag_opensearch.types import Turn


class Body(BaseModel):
    """An unknown key is refused, so a misspelt `filter` or a smuggled `user` is never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        # Pydantic's own check builds an error for every unknown key, however many.
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise ValueError(f"The key `{ascii(key[:100])[1:-1]}` is unknown. Use {known}")
        return given


def _question(text: str) -> str:
    check_question(text)
    return text


def _claim(text: str) -> str:
    check_claim(text)
    return text


def _answer(text: str) -> str:
    check_question(text, "answer")
    return text


_LENGTH = Field(json_schema_extra={"maxLength": MAX_QUESTION_LENGTH})
QuestionText = Annotated[str, AfterValidator(_question), _LENGTH]
ClaimText = Annotated[str, AfterValidator(_claim), _LENGTH]
AnswerText = Annotated[str, AfterValidator(_answer), _LENGTH]


class EarlierTurn(Body):
    question: str = Field(max_length=MAX_TURN_LENGTH)
    answer: Annotated[str, Field(max_length=MAX_TURN_LENGTH)] | None = None

    def turn(self) -> Turn:
        return Turn(self.question, self.answer)


History = Annotated[
    list[EarlierTurn],
    Field(
        max_length=MAX_TURNS,
        fail_fast=True,
        description="The turns that the question follows up, the oldest first.",
    ),
]
