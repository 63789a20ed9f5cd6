from django.db import migrations

from sightline.contrib.django import InstallSearch


class Migration(migrations.Migration):
    dependencies = (("notes", "0001_initial"),)
    operations = (InstallSearch(),)
