# A galaxy: six facts that share their dimensions. The data is synthetic.
dimensions:
  date:
    calendar: {fiscal_year_start: 4}
  product:
    source: ../sample_data/products.csv
    key: product_id
    levels:
      name: product_name
      brand: brand
    hierarchies:
      category: [family, department, category, name]
  store:
    source: ../sample_data/stores.csv
    key: store_id
    levels:
      name: store_name
      format: format
    hierarchies:
      geography: [region, state, city, name]   # there is a Portland in ME and one in OR
  customer:
    description: A walk-in has no customer, and counts under the unknown member.
    source: ../sample_data/customers.csv
    key: customer_id
    levels:
      id: customer_id
      segment: segment
      age_band: {column: age, bands: {18-29: 18, 30-44: 30, 45-59: 45, 60+: 60}}
      cohort: strftime(joined_on, '%Y-%m')
  plan:                                        # no source: its members come from the fact
    levels: {name: plan}

facts:
  sales:
    description: One row for each line of a ticket.
    source: ../sample_data/sales/*.parquet
    dimensions:
      date: sold_on
      product: product_id
      store: store_id
      customer: customer_id
    levels: {channel: channel, ticket: ticket_id}
    measures:
      revenue: {sql: sum(quantity * price), format: "$,.2f", description: After discounts}
      units: sum(quantity)
      cost: {sql: sum(quantity * cost), format: "$,.2f"}
      profit: {sql: revenue - cost, format: "$,.2f"}
      margin: {sql: profit / revenue, format: ".1%"}
      discounts: {sql: sum(quantity * discount), format: "$,.2f"}
      tickets: count(distinct ticket_id)
      customers: count(distinct customer_id)
      average_ticket: {sql: revenue / tickets, format: "$,.2f"}

  shipping:
    description: One parcel for each web ticket.
    source: ../sample_data/shipping.parquet
    key: ticket_id
    dimensions:
      date: shipped_on
      delivery_date: {dimension: date, via: delivered_on}   # the calendar in a second role
      store: store_id
      customer: customer_id
    levels: [carrier]
    measures:
      shipments: count(*)
      freight: {sql: sum(freight), format: "$,.2f"}
      average_days: {sql: avg(delivered_on - shipped_on), format: ".1f"}
      on_time_rate:
        sql: count(*) filter (where delivered_on - shipped_on <= promised_days) / count(delivered_on)
        format: ".1%"

  stock:
    description: A count of each product in each store, on the last day of each month.
    source: ../sample_data/stock.parquet
    dimensions: {date: counted_on, product: product_id, store: store_id}
    measures:                                  # a balance adds up over stores, not over time
      on_hand: closing(sum(quantity))
      stock_value: {sql: closing(sum(quantity * product.unit_cost)), format: "$,.2f"}

  returns:
    source: ../sample_data/returns.csv
    dimensions:
      date: returned_on
      product: product_id
      store: store_id
      customer: customer_id
    levels: [reason]
    measures:
      refunds: {sql: sum(amount), format: "$,.2f"}
      returned_units: sum(quantity)
      refund_rate: {sql: refunds / sales.revenue, format: ".1%"}

  budget:
    description: A revenue target for each month and product family.
    source: ../sample_data/budget.csv
    dimensions:                                # it attaches above the leaves
      date: {via: starts_on, level: month}
      product: {via: family, level: family}
    measures:
      target: {sql: sum(amount), format: "$,.0f"}
      attainment: {sql: sales.revenue / target, format: ".1%"}

  subscriptions:
    description: One invoice for each subscriber, on the first day of each month.
    source: ../sample_data/subscriptions.csv
    dimensions: {date: billed_on, customer: customer_id, plan: plan}
    measures:
      billed: {sql: sum(amount), format: "$,.2f"}
      mrr:
        sql: closing(billed, month)
        format: "$,.2f"
        description: Monthly recurring revenue in the period's last month
      subscribers: closing(count(distinct customer_id), month)
