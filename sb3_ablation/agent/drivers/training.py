"""Run a session on the right driver, and choose again whenever a callback changes the model."""

from sb3_ablation.agent.drivers import compiled, gymnasium, vector
from sb3_ablation.agent.drivers.session import Session
from sb3_ablation.agent.path import choose_path

# Each returns True when training is over, and False when the learner has gone stale.
_DRIVERS = {"compiled": compiled.drive, "gymnasium": gymnasium.drive, "vector": vector.drive}


def drive(session: Session) -> None:
    model, learner = session.model, session.learner
    session.train_through_model()  # any updates before which a callback stopped the last call of learn
    session.start_rollout()
    over = False
    while not over:
        if learner.stale:
            learner.rebind()
        path = choose_path(model, per_step_callback=session.per_step is not None)
        if model.verbose and path != model.training_path:
            print(f"Training with the {path}")
        model.training_path = path
        if path.driver != "vector" and not session.has_foreign_callbacks:
            learner.remember_target_values()
        try:
            over = _DRIVERS[path.driver](session)
        finally:  # a model is often saved after Ctrl-C
            learner.publish()
    if learner.stale:
        learner.rebind()
    session.pause()
