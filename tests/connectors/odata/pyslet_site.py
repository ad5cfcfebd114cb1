"""Pyslet's OData 2 server, with 130 parts, 40 to a page."""

from wsgiref.simple_server import make_server

from pyslet.iso8601 import TimePoint
from pyslet.odata2 import metadata, server, sqlds

MODEL = """<?xml version="1.0" encoding="utf-8"?>
<edmx:Edmx Version="1.0" xmlns:edmx="http://schemas.microsoft.com/ado/2007/06/edmx"
    xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata">
  <edmx:DataServices m:DataServiceVersion="2.0">
    <Schema Namespace="Shop" xmlns="http://schemas.microsoft.com/ado/2006/04/edm">
      <EntityContainer Name="Stock" m:IsDefaultEntityContainer="true">
        <EntitySet Name="Parts" EntityType="Shop.Part"/>
      </EntityContainer>
      <EntityType Name="Part">
        <Key><PropertyRef Name="id"/></Key>
        <Property Name="id" Type="Edm.Int32" Nullable="false"/>
        <Property Name="name" Type="Edm.String"/>
        <Property Name="at" Type="Edm.DateTime"/>
      </EntityType>
    </Schema>
  </edmx:DataServices>
</edmx:Edmx>"""

model = metadata.Document()
model.read(src=MODEL.encode())
stock = model.root.DataServices["Shop.Stock"]
sqlds.SQLiteEntityContainer(file_path=":memory:", container=stock).create_all_tables()
with stock["Parts"].open() as parts:
    for number in range(1, 131):
        part = parts.new_entity()
        part["id"].set_from_value(number)
        part["name"].set_from_value(f"O'Part {number}")
        if number > 1:
            part["at"].set_from_value(TimePoint.from_str(f"2030-01-02T{number // 60:02}:{number % 60:02}:00"))
        parts.insert_entity(part)

listener = make_server("127.0.0.1", 0, None)
site = server.Server(f"http://127.0.0.1:{listener.server_port}/")
site.set_model(model)
site.topmax = 40
listener.set_app(site)
print(f"Running on http://127.0.0.1:{listener.server_port}", flush=True)
listener.serve_forever()
