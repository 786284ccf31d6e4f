CREATE TABLE IF NOT EXISTS invoices (
  key TEXT PRIMARY KEY, stored_at TEXT NOT NULL, vendor TEXT, number TEXT, total REAL, currency TEXT, decision TEXT
);

INSERT INTO invoices VALUES ($1, datetime('now'), $2, $3, $4, $5, $6) ON CONFLICT (key) DO NOTHING;

SELECT vendor, number, total, currency, decision FROM invoices WHERE key = $1;
