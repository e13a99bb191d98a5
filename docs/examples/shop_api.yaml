openapi: 3.1.0
info: {title: Shop, version: "1"}
paths:
  /orders:
    get:
      operationId: list_orders
      summary: List orders, newest first.
      tags: [orders]
      parameters:
        - {name: shop, in: query, required: true, schema: {type: string}}
        - {name: status, in: query, schema: {type: string, enum: [open, shipped]}}
  /orders/{id}:
    delete:
      operationId: cancel_order
      summary: Cancel an order that has not shipped.
      tags: [orders]
      parameters:
        - {name: id, in: path, required: true, schema: {type: integer}}
  /orders/export:
    post:
      operationId: export_orders
      summary: Mail every order to an address.
      tags: [orders]
  /staff:
    get:
      operationId: list_staff
      summary: List the people who may sign in.
      tags: [staff]
