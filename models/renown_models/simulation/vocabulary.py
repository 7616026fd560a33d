"""Readable names for simulated categories and skills. Each three categories form a field."""

_SKILLS_BY_CATEGORY = {
    "web-development": "javascript react css typescript django wordpress",
    "mobile-apps": "android kotlin ios swift flutter firebase",
    "data-science": "python pandas sql statistics machine-learning forecasting",
    "graphic-design": "logo-design branding photoshop typography illustration figma",
    "video": "video-editing subtitles animation storyboards colour-grading motion-graphics",
    "audio": "voice-over podcasts mixing mastering composition sound-design",
    "writing": "copywriting blogging editing proofreading seo technical-writing",
    "translation": "spanish french german japanese localisation interpreting",
    "admin-support": "data-entry excel research transcription bookkeeping scheduling",
}


def get_category_names(count: int) -> list[str]:
    """Return `count` category names. Those beyond the built-in list are numbered."""
    return _pad_names(list(_SKILLS_BY_CATEGORY), "category", count)


def get_skill_names(count: int) -> list[str]:
    """Return `count` skill names. Those beyond the built-in list are numbered."""
    return _pad_names(" ".join(_SKILLS_BY_CATEGORY.values()).split(), "skill", count)


def _pad_names(names: list[str], prefix: str, count: int) -> list[str]:
    return names[:count] + [f"{prefix}-{i + 1}" for i in range(len(names), count)]
