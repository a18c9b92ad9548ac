# A mobile marketplace on a regular day, with frequent browsing, carts that persist between visits, and few purchases.
#
# Values marked PUBLISHED are computed from Alibaba's Tianchi log of 10,000 users, 18 November to 18 December 2014,
# with hourly totals as summed in github.com/FanL9/taobao-user-behavior-prediction. A regular day, outside the
# Double-12 sale, has 354,393 clicks, 7,590 collects, 10,391 carts and 3,494 purchases.
# Values marked ASSUMED are not in these sources and were not measured.

customers: 10000  # PUBLISHED
currency: CNY
lines: 1.5        # ASSUMED
repeat: 0.1       # ASSUMED
spread: 1.05      # ASSUMED log-normal, near the PUBLISHED quartiles of 297, 703 and 1,461 clicks per user in 31 days

funnel:
  clicks: 101.43       # PUBLISHED: clicks, collects and carts per purchased line
  collects: 2.172
  carts: 2.974
  browsing: 8.15       # ASSUMED: a visit is an hour in which a user is active (PUBLISHED: 2.13 per user and day)
  carted_at_once: 0.2  # ASSUMED
  from_cart: 0.4       # ASSUMED

# PUBLISHED: the sum of visits, 7.085 per month, which at 1.5 lines per visit gives 0.3494 purchases per day.
# ASSUMED: all other values. The log's 8,916 categories are only numbered, and it has no prices.
categories:
  womenswear:    {visits: 1.100, users: 0.75, items: 800, price: 120}
  snacks:        {visits: 0.650, users: 0.80, items: 300, price: 30, repeat: 0.3}
  beauty:        {visits: 0.560, users: 0.65, items: 400, price: 80, repeat: 0.25}
  household:     {visits: 0.540, users: 0.90, items: 300, price: 35, repeat: 0.25}
  menswear:      {visits: 0.500, users: 0.60, items: 450, price: 130}
  shoes:         {visits: 0.450, users: 0.85, items: 400, price: 140}
  underwear:     {visits: 0.420, users: 0.85, items: 250, price: 45}
  phone gear:    {visits: 0.400, users: 0.90, items: 250, price: 30}
  baby:          {visits: 0.380, users: 0.30, items: 300, price: 70, repeat: 0.3}
  home textiles: {visits: 0.300, users: 0.75, items: 200, price: 90}
  kitchen:       {visits: 0.280, users: 0.70, items: 200, price: 55}
  bags:          {visits: 0.250, users: 0.70, items: 200, price: 110}
  jewellery:     {visits: 0.220, users: 0.55, items: 200, price: 60}
  books:         {visits: 0.210, users: 0.50, items: 250, price: 35}
  toys:          {visits: 0.190, users: 0.40, items: 150, price: 55}
  sports:        {visits: 0.180, users: 0.45, items: 150, price: 120}
  electronics:   {visits: 0.150, users: 0.70, items: 150, price: 600, price_spread: 0.9}
  appliances:    {visits: 0.120, users: 0.60, items: 100, price: 350, price_spread: 0.9}
  car:           {visits: 0.100, users: 0.25, items: 100, price: 90}
  pets:          {visits: 0.085, users: 0.15, items: 100, price: 50, repeat: 0.4}

# PUBLISHED: the percentage of clicks in each hour, starting at 00:00 and excluding 9 to 14 December.
# ASSUMED: purchases have the same hourly distribution as clicks, and all weekdays have equal rates.
hours: [4.0, 2.1, 1.2, 0.8, 0.7, 0.7, 1.3, 2.3, 3.2, 3.9, 4.5, 4.3, 4.4, 4.9, 4.9, 5.0, 4.8, 4.1, 4.5, 6.1, 7.7, 9.0, 8.9, 6.8]
