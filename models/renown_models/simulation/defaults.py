"""Default dimensions of a simulated market, shared by both simulators and `renown simulate`."""

CATEGORY_COUNT = 9
SKILL_COUNT = 54
SKILLS_PER_TASK = 3
ACTIVITY_SKEW = 1.0
COLLAPSE_SHARE = 0.06
