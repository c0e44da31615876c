"""Questions about the demo's handbook, answered at more length than Flan-T5 would."""

from rag_opensearch import Principal
from rag_opensearch.evaluation import Question

TRAINER, COLLEAGUE = Principal("ana", ["staff"]), Principal("bo", ["staff"])
MODELS = {"generator": "google/flan-t5-small", "precision": "fp32"}
ANSWERS = {
    "How long is parental leave?": "Parental leave lasts 20 weeks",
    "How often are laptops replaced?": "Laptops are replaced every four years",
    "When do teams meet in the office?": "Teams meet in the office on Tuesdays",
    "When was the company founded?": "The company was founded in 2014",
    "How much holiday do employees have?": "Every employee has 28 days of paid holiday",
    "When does field work stop?": "Field work stops when the wind exceeds 25 knots",
    "How much is repaid for meals?": "Meals on a trip are repaid up to 45 euros",
    "Where is a life jacket required?": "A life jacket is required within three metres",
    "How many days may I work from home?": "You may work from home on up to three days",
    "When must I submit receipts?": "Submit receipts within 30 days",
    "How many employees are there?": "It now has 140 employees",
    "What does every account need?": "Every account needs a hardware security key",
}
EXAMPLES = [Question(question, (answer,)) for question, answer in ANSWERS.items()]
