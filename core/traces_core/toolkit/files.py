"""Locates the toolkit's log and database."""

from functools import lru_cache

from traces_core.config.settings import Settings
from traces_core.formats.route_log import LOG_NAME
from traces_core.sources.toolkit.database import DB_NAME, LearningDatabase

_open_database = lru_cache(maxsize=4)(LearningDatabase)


def get_log_path(settings: Settings) -> str:
    return f"{settings.learning_dir}/{LOG_NAME}"


def get_database(settings: Settings) -> LearningDatabase:
    return _open_database(f"{settings.learning_dir}/{DB_NAME}")
