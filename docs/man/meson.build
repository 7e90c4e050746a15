man_pages = [
]

foreach page : man_pages
  install_man(page)
endforeach
