-- A made-up catalog. Customer 1 buys retail, and customer 2 also has a trade account.
CREATE TABLE catalog_access (customer_id int, catalog text, PRIMARY KEY (customer_id, catalog));
CREATE TABLE products (
    id int PRIMARY KEY,
    catalog text NOT NULL,
    name text NOT NULL,
    description text NOT NULL,
    category text NOT NULL,
    brand text NOT NULL,
    price numeric(8, 2) NOT NULL
);

INSERT INTO catalog_access VALUES (1, 'retail'), (2, 'retail'), (2, 'trade');
INSERT INTO products
SELECT row_number() OVER (ORDER BY item, material, brand),
    CASE WHEN brand = 'Bulkworks' OR material = 'Steel' THEN 'trade' ELSE 'retail' END,
    material || ' ' || item,
    format('This %s %s by %s suits rooms < 20 m² & up.', lower(material), item, brand),
    category,
    brand,
    base_price + 7 * material_rank + 1.25 * brand_rank
FROM (VALUES
    ('desk lamp', 'Lighting', 20), ('floor lamp', 'Lighting', 60), ('desk', 'Furniture', 180),
    ('stool', 'Furniture', 35), ('shelf', 'Storage', 45), ('desk tray', 'Storage', 8)
) items(item, category, base_price),
    unnest('{Brass,Oak,Steel}'::text[]) WITH ORDINALITY materials(material, material_rank),
    unnest('{Birch & Bay,Bulkworks,Northlight,Plainmade}'::text[])
        WITH ORDINALITY brands(brand, brand_rank);
