"""An OpenAI-compatible chat endpoint as the generator."""
