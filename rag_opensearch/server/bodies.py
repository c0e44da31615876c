"""What the bodies of requests have in common."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from rag_opensearch.retrieval.retriever import check_question
from rag_opensearch.settings import MAX_QUESTION_LENGTH


class Body(BaseModel):
    """An unknown key is refused, so a misspelt `filter` or a smuggled `user` is never ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


def _question(text: str) -> str:
    check_question(text)
    return text


QuestionText = Annotated[
    str, AfterValidator(_question), Field(json_schema_extra={"maxLength": MAX_QUESTION_LENGTH})
]
