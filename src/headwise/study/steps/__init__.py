"""What each stage of a study does. The scripts in pipeline/ reach these through `headwise.stages`."""

_STEPS = "prepare train_taggers tag train audit intervene timeline check_summaries compare report track".split()
# The module of each name that `headwise.stages` offers.
HOMES = {
    "Study": "headwise.study.runs",
    "run_stage": "headwise.study.stage",
    "write_fingerprints": "headwise.study.fingerprint",
    **{step: f"headwise.study.steps.{step}" for step in _STEPS},
}
