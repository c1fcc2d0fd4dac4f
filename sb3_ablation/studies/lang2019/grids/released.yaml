description: The study with a target network that is frozen only once, as in the authors' script.
extends: default
agent:
  freeze_target_once: on
