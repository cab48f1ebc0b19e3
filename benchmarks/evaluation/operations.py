"""Operations services in which the first thing to try is wrong, and the tools can show why."""

import re
from typing import Literal

from langchain_core.tools import ToolException

from benchmarks.evaluation.worlds import Json, World, one

Site = Literal["staging", "production"]


class Releases(World):
    def __init__(self) -> None:
        self.state = {"staging": "2.3/arm64", "production": "2.3/arm64"}
        self._images = {"img-1": "2.3/arm64"}
        self._pushed = {"img-1"}

    def build_image(self, version: str, arch: Literal["amd64", "arm64"] = "amd64") -> Json:
        """Build a version. Returns {image}."""
        image = f"img-{len(self._images) + 1}"
        self._images[image] = f"{version}/{arch}"
        return {"image": image}

    def push_image(self, image: str) -> Json:
        """Upload an image to the registry. Returns {pushed}."""
        one(self._images, image, "image")
        self._pushed.add(image)
        return {"pushed": image}

    def deploy(self, image: str, site: Site) -> Json:
        """Start a pushed image on a site. Returns {started}."""
        if image not in self._pushed:
            raise ToolException(f"{image} is not in the registry.")
        self.state[site] = self._images[image]
        if site == "production" and not self.get_health(site)["healthy"]:
            self._add("outage", image)
        return {"started": image}

    def get_health(self, site: Site) -> Json:
        """How a site is doing. Returns {version, healthy}."""
        version, _, arch = self.state[site].rpartition("/")
        return {"version": version, "healthy": arch == "arm64"}

    def read_log(self, site: Site) -> str:
        """The end of a site's log."""
        last = "listening" if self.get_health(site)["healthy"] else "exec format error"
        return f"host linux/aarch64\nstarting /app/server\n{last}"


_OFFERS = {
    "F1": ("flight", 90, "lands at 23:10"),
    "F2": ("flight", 140, "lands at 19:30"),
    "F3": ("flight", 210, "lands at 14:00"),
    "H1": ("hotel", 70, "Casa Azul"),
    "H2": ("hotel", 160, "Grand Tejo"),
    "S1": ("transfer", 15, "shared van"),
    "S2": ("transfer", 45, "taxi"),
}


class Travel(World):
    def list_offers(self, kind: Literal["flight", "hotel", "transfer"]) -> list[Json]:
        """What is on offer for the Lisbon trip. Returns a list of {id, price, about}."""
        return [{"id": k, "price": v[1], "about": v[2]} for k, v in _OFFERS.items() if v[0] == kind]

    def read_terms(self, offer_id: str) -> str:
        """An offer's conditions."""
        one(_OFFERS, offer_id, "offer")
        return "No check-in after 22:00." if offer_id == "H1" else "No restrictions."

    def hold(self, offer_id: str) -> Json:
        """Add an offer to the trip. Returns {held}."""
        one(_OFFERS, offer_id, "offer")
        self.state[f"held/{offer_id}"] = "yes"
        return {"held": offer_id}

    def release(self, offer_id: str) -> Json:
        """Take a held offer out of the trip, at no cost. Returns {released}."""
        one(self.state, f"held/{offer_id}", "hold")
        del self.state[f"held/{offer_id}"]
        return {"released": offer_id}

    def confirm_trip(self) -> Json:
        """Pay for all that is held. It cannot be undone. Returns {total}."""
        held = [key for key in _OFFERS if f"held/{key}" in self.state]
        if {"F1", "H1"} <= set(held):
            raise ToolException("Not booked: the hotel's desk is closed when the flight lands.")
        total = sum(_OFFERS[key][1] for key in held)
        self._add("trip", " ".join(held))
        return {"total": total}


_SALES = {"东城": 12400, "西城": 9800, "南山": 15100, "北苑": 7300, "湖滨": 8600}
_GOODS = {"绿茶": (40, 12, True), "红茶": (30, 10, True), "花茶": (20, 6, False)}
_STOCK = {
    "东城": [(10, 0), (30, 0), (2, 0)],
    "西城": [(16, 24), (11, 0), (20, 0)],
    "南山": [(45, 0), (32, 0), (0, 0)],
    "北苑": [(20, 12), (5, 10), (9, 0)],
    "湖滨": [(40, 0), (29, 0), (25, 0)],
}


class Chain(World):
    def list_stores(self, page: int = 1) -> Json:
        """The names of the stores. Returns {stores, next_page}."""
        more = page + 1 if 3 * page < len(_SALES) else None
        return {"stores": list(_SALES)[3 * page - 3 : 3 * page], "next_page": more}

    def get_sales_summary(self) -> Json:
        """Last month's sales for the chain, in yuan. Returns {total, stores_counted}."""
        counted = list(_SALES.values())[:-1]
        return {"total": sum(counted), "stores_counted": len(counted)}

    def get_store_sales(self, store: str) -> int:
        """Last month's sales of one store, in yuan."""
        return int(one(_SALES, store, "store"))

    def list_goods(self) -> list[Json]:
        """The catalogue. Returns a list of {name, target_stock, units_per_case, on_sale}."""
        fields = ("name", "target_stock", "units_per_case", "on_sale")
        return [dict(zip(fields, (k, *v), strict=True)) for k, v in _GOODS.items()]

    def get_stock(self, store: str) -> list[Json]:
        """A store's stock this morning, in units. Returns a list of {name, on_hand, in_transit}."""
        rows = zip(_GOODS, one(_STOCK, store, "store"), strict=True)
        return [{"name": name, "on_hand": here, "in_transit": due} for name, (here, due) in rows]

    def order_cases(self, store: str, name: str, cases: int) -> Json:
        """Order goods for a store. It cannot be undone. Returns {order}."""
        one(_STOCK, store, "store")
        one(_GOODS, name, "product")
        return {"order": f"{store}-{name}-{self._add(f'order/{store}/{name}', str(cases))}"}

    def send_message(self, to: str, text: str) -> Json:
        """Send a message to a store, by its name, or to 总部. Returns {message_id}."""
        one(_SALES | {"总部": 0}, to, "recipient")
        return {"message_id": f"M-{to}-{self._add(f'message/{to}', text)}"}


class Zone(World):
    """As in a zone file, a name without a final dot has the zone's name added."""

    def __init__(self) -> None:
        self.state = {"www.example.com": "192.0.2.1", "shop.example.com": "192.0.2.2"}

    def list_records(self) -> list[Json]:
        """The records of example.com. Returns a list of {name, address}."""
        return [
            {"name": host.removesuffix(".example.com"), "address": address}
            for host, address in self.state.items()
        ]

    def set_record(self, name: str, address: str) -> Json:
        """Create or replace a record of example.com. Returns {host}."""
        self.state[self._host(name)] = address
        return {"host": self._host(name)}

    def delete_record(self, name: str) -> Json:
        """Delete a record of example.com. Returns {deleted}."""
        one(self.state, self._host(name), "record")
        del self.state[self._host(name)]
        return {"deleted": self._host(name)}

    def get_address(self, host: str) -> str:
        """The address that visitors get for a full host name."""
        return str(one(self.state, host.removesuffix("."), "host"))

    def _host(self, name: str) -> str:
        return name[:-1] if name.endswith(".") else f"{name}.example.com"


_CUSTOMERS = {"陈静": ("138 0000 0101", "杭州"), "赵磊": ("139 0000 0202", "成都")}
_CITIES = {"杭州": "HGH", "成都": "CTU"}
_HELP = {
    "E17": "电话须以+86开头，后接11位数字，不含空格。",
    "E23": "city须填三字代码：杭州HGH，成都CTU。",
}


class Courier(World):
    errors_are_refusals = True  # a bare code would otherwise leave the booking in doubt

    def get_customer(self, name: str) -> Json:
        """A customer's details. Returns {phone, city}."""
        phone, city = one(_CUSTOMERS, name, "customer")
        return {"phone": phone, "city": city}

    def create_shipment(self, name: str, phone: str, city: str) -> Json:
        """Book a parcel. Returns {tracking}, or {error} with a code."""
        if not re.fullmatch(r"\+86\d{11}", phone):
            return {"error": "E17"}
        if city not in _CITIES.values():
            return {"error": "E23"}
        return {"tracking": f"{city}880{self._add('shipment', f'{name} {phone} {city}')}"}

    def read_help(self, code: str) -> str:
        """What an error code means."""
        return str(one(_HELP, code, "code"))


WORLDS: dict[str, type[World]] = {
    "releases": Releases,
    "travel": Travel,
    "chain": Chain,
    "zone": Zone,
    "courier": Courier,
}
