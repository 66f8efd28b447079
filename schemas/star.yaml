# A star: one fact, and one flat table for each dimension. The data is synthetic.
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
      geography: [region, state, city, name]
  customer:
    source: ../sample_data/customers.csv
    key: customer_id
    levels: {id: customer_id, segment: segment}

facts:
  sales:
    source: ../sample_data/sales/*.parquet
    dimensions:
      date: sold_on
      product: product_id
      store: store_id
      customer: customer_id
    levels: {channel: channel, ticket: ticket_id}
    measures:
      revenue: {sql: sum(quantity * price), format: "$,.2f"}
      units: sum(quantity)
      profit: {sql: revenue - sum(quantity * cost), format: "$,.2f"}
      margin: {sql: profit / revenue, format: ".1%"}
      tickets: count(distinct ticket_id)
      customers: count(distinct customer_id)
