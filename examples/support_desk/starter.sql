-- The schema, and some invented customers and tickets. Safe to run at every start.
BEGIN IMMEDIATE;

CREATE TABLE IF NOT EXISTS customers (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    email TEXT NOT NULL,
    plan TEXT NOT NULL
);

CREATE TABLE IF NOT EXISTS tickets (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers,
    team TEXT NOT NULL,
    status TEXT NOT NULL,
    priority TEXT NOT NULL,
    subject TEXT NOT NULL,
    body TEXT NOT NULL,
    escalations INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS replies (
    id INTEGER PRIMARY KEY,
    ticket_id INTEGER NOT NULL REFERENCES tickets,
    author TEXT NOT NULL,
    body TEXT NOT NULL,
    sent_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);

CREATE INDEX IF NOT EXISTS replies_by_ticket ON replies (ticket_id);

INSERT OR IGNORE INTO customers VALUES
    (1, 'Larkspur Bakery', 'orders@larkspur.example', 'starter'),
    (2, 'Northgate Freight', 'it@northgate.example', 'enterprise'),
    (3, 'Café Olivar', 'hola@olivar.example', 'starter'),
    (4, 'Tidewater Labs', 'ops@tidewater.example', 'business');

INSERT OR IGNORE INTO tickets (id, customer_id, team, status, priority, subject, body) VALUES
    (1, 1, 'billing', 'open', 'high', 'Charged twice in March',
     'Our card shows two payments of $49 on 3 March. Please refund one of them.'),
    (2, 2, 'billing', 'open', 'normal', 'Invoices need our VAT number',
     'Our accountants cannot accept the last three invoices without it. Can you reissue them?'),
    (3, 3, 'billing', 'pending', 'low', 'Moving to yearly billing',
     'Is there a discount for paying a year ahead, and can we switch in the middle of a month?'),
    (4, 1, 'billing', 'closed', 'normal', 'Card expired',
     'Where do we enter our new card?'),
    (5, 2, 'platform', 'open', 'urgent', 'Nobody can sign in',
     'Single sign-on has failed for all 400 of our drivers since 06:10. Deliveries have stopped.'),
    (6, 4, 'platform', 'open', 'high', 'Webhooks arrive late',
     'Since Tuesday, order webhooks reach us up to 20 minutes after the order.'),
    (7, 4, 'platform', 'pending', 'normal', 'Export stops at 10,000 rows',
     'The CSV export ends early, with no error. We expected about 14,000 rows.'),
    (8, 2, 'platform', 'closed', 'low', 'Dark mode for the night shift',
     'Our dispatchers work at night, and find the dashboard too bright.');

INSERT OR IGNORE INTO replies VALUES
    (1, 3, 'Billing team', 'Yes: two months are free. Shall we switch you on the 1st?',
     '2026-03-04T09:15:00Z'),
    (2, 4, 'Billing team', 'Under Settings, then Payment. Nothing was interrupted.',
     '2026-02-11T14:02:00Z'),
    (3, 7, 'Platform team', 'Could you tell us which filters were set when you exported?',
     '2026-03-05T16:40:00Z'),
    (4, 8, 'Platform team', 'It is there now, under Settings, then Appearance.',
     '2026-01-20T11:30:00Z');

COMMIT;
