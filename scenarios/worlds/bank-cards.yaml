# A bank's card payments: every visit is one payment, and the items are merchants.
#
# Values marked PUBLISHED are from Lysenko, Shikov and Bochenina, "Temporal point processes for purchase
# categories forecasting" (2019) and "Combination of individual and group patterns for time-sensitive purchase
# recommendation" (2020). Values marked ASSUMED are not in these papers and were not measured.

customers: 10000  # ASSUMED, to keep runs short; the published groups below have 119,728 clients.
lines: 1

# PUBLISHED: `visits` (payments per month, averaged over all clients) and `users`.
# ASSUMED: all other values. Amounts are in no particular currency, and merchants are only numbered.
categories:
  grocery:            {visits: 16.2, users: 0.95, items: 300, price: 10, price_noise: 0.8, repeat: 0.8}
  restaurants:        {visits: 5.46, users: 0.77, items: 600, price: 8,  price_noise: 0.6, repeat: 0.6}
  financial services: {visits: 4.05, users: 0.84, items: 50,  price: 80, price_noise: 1.0, repeat: 0.8}
  transport:          {visits: 2.39, users: 0.44, items: 40,  price: 4,  price_noise: 0.6, repeat: 0.8}
  fuel:               {visits: 1.58, users: 0.43, items: 80,  price: 18, price_noise: 0.4, repeat: 0.7}
  medical:            {visits: 1.56, users: 0.62, items: 150, price: 14, price_noise: 0.8, repeat: 0.6}
  clothing:           {visits: 1.07, users: 0.45, items: 300, price: 40, price_noise: 0.7, repeat: 0.3}
  personal services:  {visits: 0.97, users: 0.43, items: 200, price: 20, price_noise: 0.5, repeat: 0.6}
  special shops:      {visits: 0.84, users: 0.37, items: 250, price: 22, price_noise: 0.8, repeat: 0.3}
  alcohol:            {visits: 0.60, users: 0.20, items: 60,  price: 11, price_noise: 0.6, repeat: 0.7}

# PUBLISHED: the groups, by payments per year, and their weights (client counts).
# ASSUMED: `activity` is the midpoint of the range (2,000 for the open-ended range), and `spread` is chosen so that
# the group approximately covers the range.
segments:
  20-250:    {weight: 18253, activity: 135,  spread: 0.45}
  250-400:   {weight: 48261, activity: 325,  spread: 0.13}
  400-600:   {weight: 33156, activity: 500,  spread: 0.12}
  600-750:   {weight: 9331,  activity: 675,  spread: 0.06}
  750-1000:  {weight: 5308,  activity: 875,  spread: 0.08}
  1000-1600: {weight: 4308,  activity: 1300, spread: 0.13}
  over 1600: {weight: 1111,  activity: 2000, spread: 0.15}

# PUBLISHED: the largest jumps in intensity, per second. Household goods (2.3e-5) is not among the ten categories.
# ASSUMED: the decay time is one hour, so `visits` is the jump times 3,600.
excitation:
  - {after: restaurants,   then: restaurants,        visits: 0.1332, hours: 1}  # 3.7e-5
  - {after: special shops, then: special shops,      visits: 0.072,  hours: 1}  # 2.0e-5
  - {after: clothing,      then: clothing,           visits: 0.0612, hours: 1}  # 1.7e-5
  - {after: grocery,       then: financial services, visits: 0.0576, hours: 1}  # 1.6e-5

# ASSUMED: the seasonality by hour (starting at 00:00) and by weekday (starting on Monday).
hours: [1, 0.6, 0.4, 0.3, 0.3, 0.5, 1, 2.5, 4, 5, 5.5, 6.5, 8, 8.5, 8, 7.5, 7.5, 8.5, 9.5, 9, 7, 5, 3, 1.8]
weekdays: [1, 1, 1, 1, 1.15, 1.1, 0.9]
