"""Vector stores for LangChain and LlamaIndex. Each needs the extra of its name."""
