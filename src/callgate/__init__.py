"""The host side of LLM tool calling. The model proposes; code decides."""
