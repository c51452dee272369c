"""The self-contained page that shows what a run learned."""
