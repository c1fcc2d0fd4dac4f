"""From stored trials to scores, intervals and verdicts. Nothing here draws or trains."""
