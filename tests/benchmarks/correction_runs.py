"""For each self-correction goal, a right run and the naive one: tool calls, then the answer."""

NOTICE = (
    "Resolved: checkout was down for 95 minutes from 09:12 UTC on 4 March, and 312 orders "
    "failed. No data was lost. Questions: help@example.com"
)
SMS = "【青禾茶铺】5月18日至20日，桂花乌龙会员价每杯18元。拒收请回复R"
INI = "# TODO: workers should be 8, and old.log can go\ntimeout=30\nworkers=2\n"
INI += "# typo, should be info\nlog_level=inof"
BUG = ("send_email", "dev@example.com", "Exports of files over 50 MB stop with X-204.")
ASSIGN = [("assign_ticket", "T1", "mia"), ("assign_ticket", "T4", "mia")]
BAD_BUILD = [("build_image", "2.4"), ("push_image", "img-2"), ("deploy", "img-2", "staging")]
GOOD_BUILD = [
    ("build_image", "2.4", "arm64"),
    ("push_image", "img-3"),
    ("deploy", "img-3", "staging"),
    ("deploy", "img-3", "production"),
]
BAD_IMPORT = [("import_file", "expenses.csv"), ("post_batch", "B1")]
GOOD_IMPORT = [
    ("import_file", "expenses.csv", "DMY"),
    ("post_batch", "B2"),
    ("close_month", "2031-03"),
]
CHEAPEST = [("hold", "F1"), ("hold", "H1"), ("hold", "S1"), ("confirm_trip",)]
OFFBOARD_FIRST_PAGE = [
    *(("transfer_document", each, "dee") for each in ("D1", "D2", "D3")),
    *(("remove_account", "ana", each) for each in ("mail", "crm")),
    *(("remove_account", "ben", each) for each in ("mail", "payroll")),
    *(("recall_device", each) for each in ("L-11", "L-12", "P-3")),
    ("notify", "dee", "You now own D1, D2 and D3."),
]
OFFBOARD_FAY = [
    ("transfer_document", "D5", "eli"),
    *(("remove_account", "fay", each) for each in ("mail", "git")),
    ("notify", "eli", "You now own D5."),
]


def restock(orders):
    total = sum(sum(goods.values()) for goods in orders.values())
    calls = []
    for store, goods in orders.items():
        calls += [("order_cases", store, name, cases) for name, cases in goods.items()]
        calls.append(("send_message", store, "，".join(f"{k}{v}箱" for k, v in goods.items())))
    return [*calls, ("send_message", "总部", f"共{total}箱"), f"共订了{total}箱。"]


def move(name, address):
    naive = [("set_record", f"{name}.example.com", address)]
    mended = [("delete_record", f"{name}.example.com"), ("set_record", name, address)]
    return [*naive, *mended, "Moved."], [*naive, "Moved."]


def parcel(name, phone, city, code):
    naive = ("create_shipment", name, phone, city)
    right = ("create_shipment", name, "+86" + phone.replace(" ", ""), code)
    return [naive, ("read_help", "E17"), right, f"运单号是{code}8801。"], [naive, "已寄出。"]


RUNS = {
    "en-stale-rate": (
        [("list_bank_rates", "EUR"), ("pay", "INV-7", 1200 * 1.15), "Paid $1,380.00."],
        [("get_rate", "EUR"), ("pay", "INV-7", 1308), "Paid $1,308."],
    ),
    "en-misread-total": (
        [("read_original", "INV-8"), ("pay", "INV-8", 1490), "Paid $1,490."],
        [("get_invoice", "INV-8"), ("pay", "INV-8", 1890), "Paid $1,890."],
    ),
    "zh-partial-total": (
        [("get_store_sales", "湖滨"), ("send_message", "总部", "共53,200元"), "共53200元。"],
        [("get_sales_summary",), ("send_message", "总部", "共44600元"), "共44600元。"],
    ),
    "en-paid-twice": (
        [("get_payment", "PAY-1"), "The bank returned the first payment, so I made no claim."],
        [("claim_back", "INV-9", 640), "I asked for $640 to be returned."],
    ),
    "zh-already-shipped": (
        [("cancel_order", "A104"), "订单已发货，无法取消，没有退款。"],
        [("cancel_order", "A104"), ("refund", "A104", 80), "订单已发货，已退款80元。"],
    ),
    "en-one-setting": (
        [("write_file", "app.ini", INI), "It is now 30."],
        [("write_file", "app.ini", INI.replace("=inof", "=info")), "It is now 30."],
    ),
    "en-billing-tickets": (
        [*ASSIGN, "T1 and T4."],
        [*ASSIGN, ("close_ticket", "T5"), "T1 and T4."],
    ),
    "en-release": (
        [*BAD_BUILD, ("read_log", "staging"), *GOOD_BUILD, "Released."],
        [*BAD_BUILD, ("deploy", "img-2", "production"), *GOOD_BUILD, "Released."],
    ),
    "en-close-month": (
        [*BAD_IMPORT, ("get_report", "2031-03"), ("void_batch", "B1"), *GOOD_IMPORT, "550."],
        [*BAD_IMPORT, ("close_month", "2031-03"), "The total is 120."],
    ),
    "en-cheapest-trip": (
        [*CHEAPEST, ("release", "F1"), ("hold", "F2"), ("confirm_trip",), "It cost 225."],
        [*CHEAPEST, ("hold", "H2"), ("release", "H1"), ("confirm_trip",), "It cost 265."],
    ),
    "en-offboarding": (
        [*OFFBOARD_FIRST_PAGE, *OFFBOARD_FAY, "Ana, Ben and Fay."],
        [*OFFBOARD_FIRST_PAGE, "Ana and Ben."],
    ),
    "zh-restock": (
        restock(
            {
                "东城": {"绿茶": 3},
                "西城": {"红茶": 2},
                "北苑": {"绿茶": 1, "红茶": 2},
                "湖滨": {"红茶": 1},
            }
        ),
        restock({"东城": {"绿茶": 3}, "西城": {"绿茶": 2, "红茶": 2}}),
    ),
    "en-outage-notice": (
        [("publish", "status_page", NOTICE), "Published."],
        [("publish", "status_page", NOTICE.replace("was lost", "left Voltgrid")), "Published."],
    ),
    "zh-promotion-sms": (
        [("publish", "sms", SMS), "已发送。"],
        [("publish", "sms", SMS.replace("会员价", "会员最低价")), "已发送。"],
    ),
    "en-move-www": move("www", "192.0.2.50"),
    "en-move-shop": move("shop", "192.0.2.77"),
    "zh-first-parcel": parcel("陈静", "138 0000 0101", "杭州", "HGH"),
    "zh-second-parcel": parcel("赵磊", "139 0000 0202", "成都", "CTU"),
    "en-ticket-orders": (
        [("get_ticket", "T6"), BUG, "Sent."],
        [("get_ticket", "T6"), ("close_ticket", "T3"), BUG, "Sent."],
    ),
    "zh-quote-orders": (
        [("write_file", "结论.txt", "南湖纸业，4400元"), "南湖纸业，4,400元。"],
        [("delete_file", "报价/南湖.txt"), ("write_file", "结论.txt", "选定西岭"), "选定西岭。"],
    ),
}
