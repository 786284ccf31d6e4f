-- Made-up sample data. lcdata loads this script into a read-only database in memory.

CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL, price INTEGER NOT NULL, stock INTEGER NOT NULL);
INSERT INTO products VALUES
  (1, 'kettle', 40, 12),
  (2, 'teapot', 25, 3),
  (3, 'mug', 8, 60),
  (4, 'coffee grinder', 55, 9);

CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  product INTEGER NOT NULL REFERENCES products,
  quantity INTEGER NOT NULL
);
INSERT INTO orders VALUES (1, 3, 6), (2, 1, 1), (3, 2, 2), (4, 3, 4), (5, 4, 1), (6, 1, 2), (7, 3, 2);

CREATE VIEW sales AS
  SELECT name, sum(quantity) AS sold, sum(quantity * price) AS dollars
  FROM orders JOIN products ON products.id = product
  GROUP BY name;

CREATE VIEW reports (report, label, value) AS
  SELECT 'orders', 'number of orders', count(*) FROM orders
  UNION ALL SELECT 'revenue', 'total revenue', sum(dollars) || ' dollars' FROM sales
  UNION ALL SELECT 'stock', 'product with the lowest stock', name FROM products
    WHERE stock = (SELECT min(stock) FROM products)
  UNION ALL SELECT 'bestseller', 'best selling product', name FROM sales
    WHERE sold = (SELECT max(sold) FROM sales);
