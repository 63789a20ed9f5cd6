"""The Django application, which imports each installed application's `search` module."""

from django.apps import AppConfig, apps
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from sightline.contrib.django.operations import install_after_migrate


class SightlineConfig(AppConfig):
    name = "sightline.contrib.django"
    label = "sightline"

    def ready(self) -> None:
        autodiscover_modules("search")
        # The signal is sent for each application that has models, and one call is enough.
        senders = [config for config in apps.get_app_configs() if config.models_module]
        for sender in senders[-1:]:
            post_migrate.connect(install_after_migrate, sender=sender)
