from django.contrib.auth.decorators import login_required
from django.http import HttpResponseBadRequest
from django.shortcuts import render

from notes.search import notes
from sightline.errors import BadRequest


@login_required
def search_notes(request):
    q, filters = request.GET.get("q", ""), {"tags": request.GET.get("tag")}
    try:
        page = notes.search(q, user=request.user, filters=filters, total=True, facets=["tags"])
    except BadRequest as error:
        return HttpResponseBadRequest(str(error), content_type="text/plain")
    return render(request, "search.html", {"q": q, "page": page})
