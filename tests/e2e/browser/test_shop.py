"""InstantSearch's stock widgets in the shop example, compared with plain SQL."""

import runpy

import pytest
from playwright.sync_api import expect

from tests.support.browser import MARKUP, serve_api
from tests.support.docs import read_page
from tests.support.paths import REPOSITORY_ROOT
from tests.support.typescript import require_built_client

PAGE_SIZE = 6


@pytest.fixture
def shop(create_environment):
    """The example's environment, with its `app` and the `address` of its site."""
    require_built_client()
    environment = create_environment()
    with environment.connect(autocommit=True) as connection:
        connection.execute(read_page("examples/shop/schema.sql"))
    environment.app = environment.configure_synced_app(read_page("examples/shop/sightline.toml"))
    create_site = runpy.run_path(REPOSITORY_ROOT / "examples/shop/serve.py")["create_site"]
    with serve_api(create_site(environment.app)) as environment.address:
        yield environment


def drive_widgets(page, shop, customer):
    """Use each widget as `customer`, and return the number of results after each step."""
    totals = []
    visible = f"catalog IN (SELECT catalog FROM catalog_access WHERE customer_id = {customer})"

    def select(expression, conditions, suffix=""):
        where = " AND ".join([visible, *conditions])
        return shop.fetch_value(
            f"SELECT ARRAY(SELECT {expression} FROM products WHERE {where} {suffix})"
        )

    def expect_counts(**conditions):
        """Compare the total and both facets. A facet's own condition does not narrow it."""
        totals.append(len(select("id", conditions.values())))
        expect(page.locator("#stats")).to_contain_text(f"{totals[-1]} results found")
        for name in ("brand", "category"):
            others = [sql for key, sql in conditions.items() if key != name]
            expected = select(f"{name} || count(*)", others, f"GROUP BY {name}")
            items = page.locator(f"#{name} li")
            expect(items).to_have_count(len(expected))
            assert sorted(items.all_text_contents()) == sorted(expected)

    def expect_prices(conditions, order, start, count=PAGE_SIZE):
        prices = select("price::text", conditions, f"ORDER BY products.{order}")
        expect(page.locator(".price")).to_have_text(prices[start : start + count])

    page.goto(f"{shop.address}/?customer={customer}")
    expect_counts()
    bounds = select("floor(min(price))::text", []) + select("ceil(max(price))::text", [])
    for bound, expected in zip(("min", "max"), bounds, strict=True):
        expect(page.locator(f".ais-RangeInput-input--{bound}")).to_have_attribute(bound, expected)

    search_box, q = page.get_by_placeholder("Search the catalog"), "name ~ 'desk'"
    search_box.fill("desk")
    expect_counts(q=q)
    expect(page.locator("#hits h3 mark")).to_have_text(["desk"] * PAGE_SIZE)
    expect(page.locator("#hits p mark")).to_have_text(["desk"] * PAGE_SIZE)
    expect(page.locator("#hits p").first).to_contain_text("rooms < 20 m² & up")

    page.locator("#sort select").select_option(label="Dearest first")
    expect_prices([q], "price DESC", 0)
    page.get_by_role("link", name="Page 2", exact=True).click()
    expect_prices([q], "price DESC", PAGE_SIZE)

    page.locator("#brand input[type=search]").fill("b")
    expected = select(
        "brand || count(*)", [q, "brand ~ '^B'"], "GROUP BY brand ORDER BY count(*) DESC, brand"
    )
    expect(page.locator("#brand li")).to_have_text(expected)
    page.locator("#brand li", has_text="Birch & Bay").locator("input").click()
    expect_counts(q=q, brand="brand = 'Birch & Bay'")
    page.locator("#brand li", has_text="Northlight").locator("input").click()
    expect_counts(q=q, brand=(brand := "brand IN ('Birch & Bay', 'Northlight')"))

    page.locator(".ais-RangeInput-input--max").fill("100")
    page.locator(".ais-RangeInput-submit").click()
    expect_counts(q=q, brand=brand, price=(price := "price <= 100"))
    page.locator("#category").get_by_role("link", name="Lighting").click()
    expect_counts(q=q, brand=brand, price=price, category="category = 'Lighting'")

    requests = []
    page.on("request", lambda request: requests.append(request))
    with page.expect_response("**/multi-search"):
        search_box.press("s")
    # One search for the hits, and one for each of the three refined facets.
    assert [len(request.post_data_json["searches"]) for request in requests] == [4]

    page.goto(f"{shop.address}/?customer={customer}&infinite")
    page.locator("#sort select").select_option(label="Cheapest first")
    expect_prices([], "price", 0)
    page.get_by_role("button", name="Show more results").click()
    expect_prices([], "price", 0, 2 * PAGE_SIZE)
    return totals


def test_each_widget_agrees_with_sql_for_two_customers(page, shop):
    retail_totals, trade_totals = (drive_widgets(page, shop, customer) for customer in (1, 2))
    assert all(retail < trade for retail, trade in zip(retail_totals, trade_totals, strict=True))


def test_markup_in_a_product_stays_text(page, shop):
    text = f"zebra {MARKUP}"
    shop.execute(
        "INSERT INTO products VALUES (0, 'retail', %s, %s, %s, %s, 1)", text, text, text, text
    )
    shop.app.sync()
    page.goto(shop.address)
    page.get_by_placeholder("Search the catalog").fill("zebra")
    page.locator("#brand input[type=search]").fill("zeb")
    expect(page.locator("#brand mark")).to_have_text("zeb")
    for selector in ("#hits h3", "#hits p", "#brand li", "#category li"):
        assert text in page.locator(selector).text_content().replace("\u2060", "")
