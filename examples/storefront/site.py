"""An ordinary small shop, with carts and accounts in memory. It has no passwords, and takes no money."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs

from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.templating import Jinja2Templates

from examples.storefront.catalogue import PICTURES, PRODUCTS
from examples.storefront.lists import Lists

_PAGES = Path(__file__).with_name("pages")
_TEMPLATES = Jinja2Templates(_PAGES)
_PICTURE = (
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 160 120">'
    '<text x="80" y="82" font-size="60" text-anchor="middle">{}</text></svg>'
)


@dataclass
class Session:
    id: str = field(default_factory=secrets.token_urlsafe)
    customer: str | None = None
    cart: dict[str, dict] = field(default_factory=dict)


class Site:
    def __init__(self, lists: Lists) -> None:
        self._lists = lists
        self._sessions: dict[str, Session] = {}
        self.app = Starlette(
            routes=[
                Route("/", lambda request: self._page(request, "home.html")),
                Route("/products/{item}", lambda request: self._page(request, "product.html", product=_named(request))),
                Route("/cart", lambda request: self._page(request, "cart.html")),
                Route("/account", lambda request: self._page(request, "account.html")),
                Route("/cart/add/{item}", self._add, methods=["POST"]),
                Route("/cart/remove/{item}", self._remove, methods=["POST"]),
                Route("/buy", self._buy, methods=["POST"]),
                Route("/sign-in", self._sign_in, methods=["POST"]),
                Route("/sign-out", self._sign_out, methods=["POST"]),
                Route("/shop.css", lambda request: FileResponse(_PAGES / "shop.css")),
                Route("/pictures/{item}.svg", _picture),
            ]
        )

    def _session(self, request: Request) -> Session:
        return self._sessions.get(request.cookies.get("session", "")) or Session()

    def _page(self, request: Request, name: str, **values: object) -> Response:
        """A page holds its customer's token, so no cache may keep it."""
        session = self._session(request)
        token = session.customer and self._lists.token_for(session.customer)
        values |= {"session": session, "products": PRODUCTS, "tiderec_url": self._lists.url, "token": token}
        return _TEMPLATES.TemplateResponse(request, name, values, headers={"cache-control": "no-store"})

    def _go(self, path: str, session: Session) -> Response:
        self._sessions[session.id] = session
        reply = RedirectResponse(path, 303)
        reply.set_cookie("session", session.id, httponly=True)
        return reply

    async def _add(self, request: Request) -> Response:
        session = self._session(request)
        product = _named(request)
        session.cart[product["item"]] = product
        return self._go("/cart", session)

    async def _remove(self, request: Request) -> Response:
        session = self._session(request)
        session.cart.pop(request.path_params["item"], None)
        return self._go("/cart", session)

    async def _buy(self, request: Request) -> Response:
        session = self._session(request)
        prices = {item: product["price"] for item, product in session.cart.items()}
        session.cart.clear()
        reply = self._go("/cart?thanks", session)
        if user := session.customer or self._lists.guest_in(request.cookies):
            reply.background = BackgroundTask(self._lists.send_order, secrets.token_hex(8), user, prices)
        return reply

    async def _sign_in(self, request: Request) -> Response:
        [name, *_] = parse_qs((await request.body()).decode(errors="replace")).get("name", [""])
        return self._go("/", Session(customer=name.strip()[:40] or None, cart=self._session(request).cart))

    async def _sign_out(self, request: Request) -> Response:
        self._sessions.pop(self._session(request).id, None)
        return self._go("/", Session())


def _named(request: Request) -> dict:
    if product := PRODUCTS.get(request.path_params["item"]):
        return product
    raise HTTPException(404)


async def _picture(request: Request) -> Response:
    return Response(_PICTURE.format(PICTURES[_named(request)["item"]]), media_type="image/svg+xml")
