# One flat table: the invoice lines of a British online shop (Chen, Sain and Guo, 2012).
dimensions:
  date: {calendar: {}}
facts:
  sales:
    source: ${OLAPKIT_REFERENCE_DATA}/online_retail.parquet
    dimensions: {date: InvoiceDate}
    levels: {country: Country, product: StockCode, invoice: InvoiceNo, customer: CustomerID}
    measures:
      revenue: {sql: sum(Quantity * UnitPrice), format: "£,.2f"}
      units: sum(Quantity)
      invoices: count(distinct InvoiceNo)
      customers: count(distinct CustomerID)
      average_invoice: {sql: revenue / invoices, format: "£,.2f"}
