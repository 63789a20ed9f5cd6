from django.contrib.auth.views import LoginView
from django.urls import include, path
from notes.views import search_notes

urlpatterns = [
    path("", search_notes),
    path("login/", LoginView.as_view(template_name="login.html"), name="login"),
    path("search/", include("sightline.contrib.django.urls")),
]
